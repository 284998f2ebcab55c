"""Images as people have them decode as Pillow decodes them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import daliload
from daliload.recipes.crops import whole_image
from tests.builders import encoded, photo, read, small, write_samples

BASE = photo(0)


class Whole(daliload.Recipe):
    fields = {"image": daliload.Field.image()}

    def __init__(self, size, **settings):
        self.views = {"image": daliload.View(size=size, layout="HWC", **{"dtype": "uint8", **settings})}

    def plan(self, samples, random):
        return {"image": daliload.Crops(whole_image(samples.sizes("image"))), "size": samples.sizes("image")}


def decoded(tmp_path, content, size=(40, 48), **settings):
    found = read(write_samples(tmp_path / "a.tar", [{"jpg": content}]), Whole(size, **settings), on_error="raise")
    return found["image"][0].numpy().astype(float), found["size"][0].tolist()


def png(bits, color, rows, width, *chunks):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", width, len(rows), bits, color, 0, 0, 0)
    body = [(b"IHDR", header), *chunks, (b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*pair) for pair in body)


def with_alpha(mode):
    image = BASE.convert(mode)
    image.putalpha(photo(1).convert("L"))
    return image


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(encoded(BASE.convert("L")), id="grey JPEG"),
        pytest.param(encoded(BASE.convert("CMYK")), id="CMYK JPEG"),
        pytest.param(encoded(BASE, progressive=True), id="progressive JPEG"),
        pytest.param(encoded(BASE) + b"\0trailer\xff", id="bytes after the end"),
        pytest.param(encoded(BASE)[:20] + b"\0\0\0" + encoded(BASE)[20:], id="bytes between segments"),
        *(pytest.param(encoded(BASE.convert(mode), "PNG"), id=f"PNG {mode}") for mode in ("1", "L", "P", "RGB")),
        *(pytest.param(encoded(with_alpha(mode), "PNG"), id=f"PNG {mode}A") for mode in ("L", "RGB")),
        pytest.param(encoded(BASE.quantize(4), "PNG", bits=2, transparency=1), id="PNG 2-bit palette"),
        pytest.param(png(4, 0, [bytes(range(y, y + 24)) for y in range(40)], 48), id="PNG 4-bit grey"),
        pytest.param(
            png(16, 2, [(np.asarray(BASE, ">u2")[y] * 257).astype(">u2").tobytes() for y in range(40)], 48),
            id="PNG 16-bit",
        ),
        *(pytest.param(encoded(BASE, kind), id=kind) for kind in ("WEBP", "GIF", "BMP", "TIFF", "JPEG2000")),
        pytest.param(encoded(with_alpha("RGB"), "WEBP", lossless=True), id="WebP with alpha"),
        pytest.param(encoded(BASE, "WEBP", save_all=True, append_images=[photo(1)]), id="animated WebP"),
    ],
)
def test_whatever_is_named_jpg_decodes_as_in_pillow(tmp_path, content):
    assert abs(decoded(tmp_path, content)[0] - np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))).max() <= 1


@pytest.mark.parametrize("size", [(1, 1), (10_000, 20), (3, 4000)])
@pytest.mark.parametrize("crop", ["random", "center", "none"])
def test_extreme_sizes_load(tmp_path, size, crop):
    path = write_samples(tmp_path / "a.tar", [{"png": Image.new("RGB", size, (9, 99, 199)), "cls": 0}] * 4)
    found = read(path, daliload.preset("classification", crop=crop, dtype="uint8"), on_error="raise")
    assert (found["image"].permute(0, 2, 3, 1).numpy() == (9, 99, 199)).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_ignored_unless_asked_for(tmp_path, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(BASE, kind, exif=exif)
    stored = Image.open(io.BytesIO(content))
    for image, asked in ((stored, False), (ImageOps.exif_transpose(stored), True)):
        pixels, size = decoded(tmp_path, content, image.size[::-1], exif_transpose=asked)
        assert size == [image.height, image.width]
        assert abs(pixels - np.asarray(image)).max() <= 1


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_depth_stays_16_bit_and_is_scaled_when_read_as_rgb(tmp_path, kind):
    depth = np.random.default_rng(0).integers(0, 65536, (40, 48)).astype(np.uint16)
    content = encoded(Image.fromarray(depth), kind)
    assert np.array_equal(
        np.rint(decoded(tmp_path, content, channels="depth", dtype="float32")[0][..., 0] * 65535), depth
    )
    assert abs(decoded(tmp_path, content)[0] - depth[..., None] / 257).max() <= 1


@pytest.mark.parametrize(
    ("kind", "options"), [("PNG", {}), ("PNG", {"bits": 4}), ("PNG", {"transparency": 2}), ("BMP", {})]
)
def test_palette_indices_stay_indices(tmp_path, kind, options):
    image = BASE.quantize(16)
    pixels, _ = decoded(tmp_path, encoded(image, kind, **options), channels="index", interpolation="nearest")
    assert np.array_equal(pixels[..., 0], image)


def test_exif_transpose_leaves_a_png_without_an_orientation_as_it_is():
    images = photo(0).convert("P"), Image.fromarray(np.full((20, 20), 30000, np.uint16))
    items = [{"image": encoded(image, "PNG"), "label": 0} for image in images]
    plain, upright = (read(items, small(exif_transpose=on), on_error="raise")["image"] for on in (False, True))
    assert plain.equal(upright)
