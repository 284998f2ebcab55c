"""Run a model over planned crops of every image, and store its outputs as a modality."""

import io
import itertools
import json
import logging
import os
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from daliload.base.arrays import Array
from daliload.base.errors import check_count, check_flags, check_fraction
from daliload.base.files import locked
from daliload.base.identity import digest, identity
from daliload.building.copying.from_source import pack_source
from daliload.building.extend import PackedSet, check_modality_name
from daliload.building.job import Options
from daliload.building.staging import Staging
from daliload.loader import Loader
from daliload.loader.gathering import rows_of
from daliload.loader.placement import find_device, find_rank
from daliload.pixels.views import View
from daliload.recipes.contract.signature import signature
from daliload.recipes.crops import CROP_SETTINGS, check_range
from daliload.tools.crop_planning import Cropping, Images
from daliload.tools.precomputing_sets import precompute_set

_log = logging.getLogger("daliload")
_UPRIGHT = "-upright"  # ends the version of crops that were drawn with `exif_transpose`
_VIEW: dict[str, Any] = {"interpolation": "bicubic", "mean": 0.5, "std": 0.5}


def precompute(
    source: Any,
    model: Callable[[torch.Tensor], Any],
    name: str,
    *,
    out: str | os.PathLike[str] | None = None,
    crops: int | None = None,
    scale: Sequence[float] = (0.8, 1.0),
    ratio: Sequence[float] = (0.75, 4 / 3),
    flip: float = 0.5,
    seed: int = 0,
    field: str = "rgb",
    pages: bool = False,
    batch_size: int = 32,
    device: str | torch.device = "auto",
    overwrite: bool = False,
    recipe: Any = None,
    **view: Any,
) -> str:
    """Add the modality `name` to a packed set: for each sample, `model`'s outputs on its crops, as [crops, ...].

    Returns the source that reads the set with it. After a kill, the same call finishes the job. Under torchrun, the
    ranks share the shards.

    Args:
        source: The folder of one split's tars, or of its per-modality folders. With `out`, a folder of loose files.
        model: Takes images [n, C, H, W] on the device, and returns a tensor [n, ...].
        out: The folder that loose files are first packed into.
        crops: How many each sample has. The first is the centred square, and all are stored as `crop_settings`. None:
            as many as the set has there, else 1. 0: the whole image, whose output is stored without that axis.
        scale, ratio, flip, seed: How the other crops are drawn, unless the set has them already.
        field: The modality that the model sees.
        pages: Take each `KEY.PAGE.png` whole, and store a JSON list as `KEY.PAGE.name`, which `layoutlmv3` reads.
        batch_size: Samples at a time. The model gets all their crops.
        overwrite: Replace what another model or other settings have stored under this name.
        recipe: One with a precomputed form, as for latents. Any `source` is then written anew as `out/name`, and the
            recipe decides the crops and the view.
        view: The settings of the `View` that the model gets, such as `size`, `mean` and `std`. The defaults are 4M's.
    """
    check_modality_name("name", name)
    if recipe is not None:
        _refuse_beside_recipe(view | {"crops": crops, "pages": pages or None})
        return precompute_set(
            source, model, name, out, recipe, overwrite=overwrite, batch_size=batch_size, device=device
        )
    check_flags(pages=pages, overwrite=overwrite)
    check_count("crops", crops or 0, 0)
    check_range("scale", scale, 1)
    check_range("ratio", ratio)
    check_fraction("flip", flip)
    is_whole = crops == 0 and not pages
    packed = PackedSet.at(source if out is None else _packed(source, out), without=name)
    images = Images(packed, field, pages=pages, cropped=crops != 0 and not pages)
    crops_are_upright = (images.stored_crops or "").endswith(_UPRIGHT)
    defaults: dict[str, Any] = _VIEW | {"exif_transpose": is_whole or crops_are_upright}
    shown = View("image", **defaults | view)
    if crops_are_upright and not shown.exif_transpose:
        raise ValueError("The set's crops were drawn on upright photos. Leave out `exif_transpose`.")
    drawing = tuple(scale), tuple(ratio), flip
    # Stored crops, like a page's boxes, are in the stored pixels. Whoever reads new ones must know whose they are in.
    is_settled = is_whole or pages or images.has_crops or "exif_transpose" in view
    cropping = Cropping(
        shown, images.crop_count(crops), seed, drawing, stored=images.has_crops, may_be_turned=is_settled
    )

    crops_version = digest(images.version, cropping.count, seed, drawing, shown.exif_transpose)[:16]
    if shown.exif_transpose:
        crops_version += _UPRIGHT
    # Outputs are only ever kept together with the crops that they were made for.
    of_crops = (images.stored_crops or crops_version) if cropping.count else None
    job = digest(images.version, of_crops, field, signature(cropping)["views"], identity(model))[:16]
    folders = _Folders(packed, name, Staging(packed.folder_for(name), job, images.shards), pages)
    if cropping.count and not images.has_crops:
        folders.crops = Staging(packed.folder_for(CROP_SETTINGS), crops_version, images.shards)
    folders.claim(overwrite=overwrite)

    rank, world_size = find_rank(None, None)
    images.choose(list(filter(folders.lack, images.shards[rank::world_size])))
    _log.info("Rank %d computes %d of the %d shards of %s.", rank, len(images.chosen), len(images.shards), name)
    with closing(_results(images, cropping, model, batch_size, find_device(device))) as results:
        for shard, sample_count, image_count in images.chosen:
            folders.write(shard, list(itertools.islice(results, image_count)), sample_count)
    folders.publish()
    if not rank:
        print(f"Read the set as {packed.source()}")
    return packed.source()


def _refuse_beside_recipe(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if value is not None:
            raise ValueError(f"{name} cannot act with a recipe, which decides the crops and the view. Leave it out.")


class _Result(NamedTuple):
    """Of one image."""

    key: str
    output: Array | None  # None if the image is bad
    crop_settings: Array


@dataclass
class _Folders:
    """The modalities that a call writes."""

    packed: PackedSet
    name: str
    outputs: Staging
    of_pages: bool
    crops: Staging | None = None  # if the call draws them

    def claim(self, *, overwrite: bool) -> None:
        for staging in reversed(self._stagings):
            staging.claim(overwrite=overwrite)

    def lack(self, shard: str) -> bool:
        return any(staging.lacks(shard) for staging in self._stagings)

    def write(self, shard: str, results: list[_Result], sample_count: int) -> None:
        outputs = {}
        crops = {}
        skipped = []
        for key, output, crop_settings in results:
            if output is None:
                skipped.append(key)
            elif self.of_pages:
                outputs[f"{key}.{self.name}"] = json.dumps(output.ravel().tolist()).encode()
            else:
                outputs[self._member(key, self.name)] = _as_npy(output)
                if self.crops:
                    crops[self._member(key, CROP_SETTINGS)] = _as_npy(crop_settings)
        self.outputs.write(shard, outputs, sample_count, skipped)
        if self.crops:
            self.crops.write(shard, crops, sample_count, skipped)

    def publish(self) -> None:
        while not all(staging.publish() for staging in self._stagings):
            time.sleep(0.2)  # for the other ranks

    @property
    def _stagings(self) -> list[Staging]:
        return [self.crops, self.outputs] if self.crops else [self.outputs]

    def _member(self, key: str, modality: str) -> str:
        return f"{key}.{modality}.npy" if self.packed.beside else f"{key}.npy"


def _packed(source: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """One rank packs the files, and the others then find that done."""
    root = Path(out).expanduser().absolute()
    if root.resolve().is_relative_to(Path(source).expanduser().resolve()):
        raise ValueError(f"out={out} lies inside the source. Choose a folder beside it.")
    root.mkdir(parents=True, exist_ok=True)
    with locked(root / ".precompute.lock"):
        return root / next(iter(pack_source({"train": source}, root, Options()).manifests))


def _results(
    images: Images, cropping: Cropping, model: Any, batch_size: int, device: torch.device
) -> Generator[_Result, None, None]:
    if isinstance(model, torch.nn.Module):
        model = model.to(device).eval()
    options: dict[str, Any] = {"shuffle": False, "rank": 0, "world_size": 1, "max_error_rate": 1, "device": device}
    # With drop_last, a bad image keeps its row.
    options |= {"drop_last": True, "epoch_size": len(images) + -len(images) % batch_size}
    with (
        Loader(images, cropping, batch_size=batch_size, with_info=True, **options) as loader,
        tqdm(total=len(images), unit="image", disable=None) as progress,
    ):
        keys = images.keys()
        for step, whole_batch in enumerate(loader):
            left = len(images) - step * batch_size
            batch = rows_of(whole_batch, [row < left for row in range(batch_size)])
            outputs = _outputs_of(model, batch, cropping)
            crop_settings = batch[CROP_SETTINGS].cpu().numpy()
            for row, is_bad in enumerate(batch["__filler__"].tolist()):
                yield _Result(next(keys), None if is_bad else outputs[row], crop_settings[row])
            progress.update(len(outputs))


def _outputs_of(model: Any, batch: dict[str, Any], cropping: Cropping) -> Array:
    """[images, crops, ...], or without that second axis for whole images."""
    pixels = torch.stack([batch[name] for name in cropping.views], dim=1)
    images, crops = pixels.shape[:2]
    with torch.no_grad():
        output = model(pixels.flatten(0, 1))
    if not isinstance(output, torch.Tensor) or output.shape[:1] != (images * crops,):
        raise ValueError(f"The model must return a tensor with a row for each image, not {output!r:.80}.")
    if output.dtype == torch.bfloat16:  # which NumPy lacks
        output = output.float()
    if cropping.count:
        output = output.unflatten(0, (images, crops))
    outputs: Array = output.cpu().numpy()
    return outputs


def _as_npy(array: Array) -> bytes:
    if array.dtype == np.int64 and (array == array.astype(np.int32)).all():
        array = array.astype(np.int32)
    np.save(out := io.BytesIO(), array)
    return out.getvalue()
