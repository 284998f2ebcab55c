"""Does the decoder of a device treat awkward images as Pillow does?"""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.building import pack
from daliload.loader import Loader
from daliload.pipeline.decoder import Decoder
from daliload.pixels.views import Crops, View
from daliload.recipes.base import Recipe
from daliload.recipes.crops import whole_image
from daliload.recipes.fields import Field
from daliload.recipes.hooks.scenes import Scene
from daliload.recipes.samples import Samples
from daliload.tools.selftest.presets import GPU_TOLERANCE

_SIDE = 96
_ORIENTATION = 0x0112


class Whole(Recipe):
    """Each image, flipped half of the time if `flips`."""

    fields = {"image": Field.image()}

    def __init__(self, flips: bool = False, **settings: Any) -> None:
        self._flip = 0.5 * flips
        self.views = {"image": View(size=_SIDE, layout="HWC", **settings)}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        return {"image": Crops(whole_image(samples.sizes("image")), flip=random.chance("flip", self._flip))}


def _picture(number: int) -> Image.Image:
    """Not square, so that a decoder which turns it wrongly cannot fit its crop."""
    return Scene(number).rgb.resize((160, 120))


def _encoded(image: Image.Image, kind: str = "JPEG", **options: Any) -> bytes:
    image.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def _decoded(folder: Path, contents: Sequence[bytes], device: str, **settings: Any) -> tuple[Array, Array]:
    """The pixels [images, side, side, channels] from 0 to 1, and which rows are stand-ins."""
    pack({"images": range(len(contents))}, lambda n: (n, {"jpg": contents[n]}), folder, shuffle=False, num_workers=0)
    with Loader(
        folder / "images",
        Whole(**settings),
        batch_size=len(contents),
        shuffle=False,
        drop_last=True,
        device=device,
        num_workers=0,
        rank=0,
        world_size=1,
        with_info=True,
        decoder=Decoder(cpu_resize="dali"),
    ) as loader:
        batch = next(iter(loader))
    return batch["image"].cpu().numpy(), batch["__filler__"].cpu().numpy()


def _compare(found: Array, images: Sequence[Image.Image]) -> str:
    expected = [np.asarray(image.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)) for image in images]
    levels = np.abs(255 * found - expected).mean(axis=(1, 2, 3))
    if not levels.max() <= GPU_TOLERANCE:
        raise RuntimeError(f"Image {levels.argmax()} differs from Pillow's by {levels.max():.2f} levels.")
    return f"within {levels.max():.2f} levels of Pillow"


def check_corrupt_jpeg(folder: Path, device: str) -> str:
    """Both damaged files have a sound header and end marker, so they reach the decoder."""
    sound = [_encoded(_picture(number), quality=95) for number in range(6)]
    table, middle = sound[0].index(b"\xff\xc4") + 5, len(sound[0]) // 2
    broken_table = sound[0][:table] + b"\xff" * 16 + sound[0][table + 16 :]
    broken_body = sound[0][:middle] + bytes(500) + sound[0][middle + 500 :]
    pixels, replaced = _decoded(folder, [*sound, broken_table, broken_body], device)
    if replaced[:6].any() or not replaced[6]:
        raise RuntimeError(f"Image 6 is undecodable, but those replaced are {replaced.nonzero()[0].tolist()}.")
    return "it is replaced, and the others are " + _compare(pixels[:6], [Image.open(io.BytesIO(c)) for c in sound])


def check_exif(folder: Path, device: str) -> str:
    contents = []
    for orientation in range(1, 9):
        (exif := Image.Exif())[_ORIENTATION] = orientation
        contents.append(_encoded(_picture(orientation), quality=95, exif=exif))
    stored = [Image.open(io.BytesIO(content)) for content in contents]
    _compare(_decoded(folder, contents, device)[0], stored)
    return _compare(
        _decoded(folder, contents, device, exif_transpose=True)[0], list(map(ImageOps.exif_transpose, stored))
    )


def check_jpeg_kinds(folder: Path, device: str) -> str:
    """A GPU's hardware decoder takes none of the first three, so they take its slower ways."""
    contents = [
        _encoded(_picture(0).convert("CMYK")),
        _encoded(_picture(1).convert("L")),
        _encoded(_picture(2), progressive=True),
        _encoded(_picture(3), subsampling="4:4:4"),
    ]
    return _compare(_decoded(folder, contents, device)[0], [Image.open(io.BytesIO(content)) for content in contents])


def check_depth(folder: Path, device: str) -> str:
    depth = (np.arange(_SIDE * _SIDE) * 7).astype(np.uint16).reshape(_SIDE, _SIDE)
    pixels, _ = _decoded(folder, [_encoded(Image.fromarray(depth), "PNG")], device, channels="depth")
    if not np.array_equal(np.rint(65535 * pixels[0, :, :, 0]), depth):
        raise RuntimeError("A 16-bit PNG has lost some of its bits.")
    return "exact"
