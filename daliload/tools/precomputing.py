"""Run a model over planned crops of every image, and store its outputs as a modality."""

import io
import itertools
import json
import logging
import os
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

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
        for setting in [*view, *["crops"] * (crops is not None), *["pages"] * pages]:
            raise ValueError(f"{setting} cannot act with a recipe, which decides the crops and the view. Leave it out.")
        return precompute_set(
            source, model, name, out, recipe, overwrite=overwrite, batch_size=batch_size, device=device
        )
    check_flags(pages=pages, overwrite=overwrite)
    check_count("crops", crops or 0, 0)
    check_range("scale", scale, 1)
    check_range("ratio", ratio)
    check_fraction("flip", flip)
    shown = View("image", **_VIEW | view)
    packed = PackedSet.at(source if out is None else _packed(source, out), without=name)
    images = Images(packed, field, pages=pages, cropped=crops != 0 and not pages)
    recipe = Cropping(
        shown, images.crop_count(crops), seed, (tuple(scale), tuple(ratio), flip), stored=images.has_crops
    )
    drawing = digest(images.version, recipe.count, seed, recipe.drawing, shown.exif_transpose)[:16]
    # Outputs are only ever kept together with the crops that they were made for.
    crops_version = (images.stored_crops or drawing) if recipe.count else None
    job = digest(images.version, crops_version, field, signature(recipe)["views"], identity(model))[:16]
    outputs = Staging(packed.folder_for(name), job, images.shards)
    draws = recipe.count and not images.has_crops
    settings = Staging(packed.folder_for(CROP_SETTINGS), drawing, images.shards) if draws else None
    stagings = [staging for staging in (settings, outputs) if staging]
    for staging in reversed(stagings):
        staging.claim(overwrite=overwrite)
    rank, world_size = find_rank(None, None)
    images.choose([shard for shard in images.shards[rank::world_size] if any(own.lacks(shard) for own in stagings)])
    _log.info("Rank %d computes %d of the %d shards of %s.", rank, len(images.chosen), len(images.shards), name)
    ending, crops_ending = (f"{own}.npy" if packed.beside else "npy" for own in (name, CROP_SETTINGS))
    with closing(_results(images, recipe, model, batch_size, find_device(device))) as results:
        for shard, count, size in images.chosen:
            own = list(itertools.islice(results, size))
            skipped = [key for key, output, _ in own if output is None]
            good = [(key, output, table) for key, output, table in own if output is not None]
            members = {f"{key}.{name if pages else ending}": _stored(output, pages) for key, output, _ in good}
            outputs.write(shard, members, count, skipped)
            if settings:
                members = {f"{key}.{crops_ending}": _stored(table, False) for key, _, table in good}
                settings.write(shard, members, count, skipped)
    while not all(staging.publish() for staging in stagings):
        time.sleep(0.2)  # for the other ranks
    if not rank:
        print(f"Read the set as {packed.source()}")
    return packed.source()


def _packed(source: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """One rank packs the files, and the others then find that done."""
    root = Path(out).expanduser().absolute()
    if root.resolve().is_relative_to(Path(source).expanduser().resolve()):
        raise ValueError(f"out={out} lies inside the source. Choose a folder beside it.")
    root.mkdir(parents=True, exist_ok=True)
    with locked(root / ".precompute.lock"):
        return root / next(iter(pack_source({"train": source}, root, Options()).manifests))


def _results(
    images: Images, recipe: Cropping, model: Any, batch_size: int, device: torch.device
) -> Generator[tuple[str, Array | None, Array], None, None]:
    """For each image: its key, the outputs unless it is bad, and its crop settings."""
    if isinstance(model, torch.nn.Module):
        model = model.to(device).eval()
    options: dict[str, Any] = {"shuffle": False, "rank": 0, "world_size": 1, "max_error_rate": 1, "device": device}
    # With drop_last, a bad image keeps its row.
    options |= {"drop_last": True, "epoch_size": len(images) + -len(images) % batch_size}
    with (
        Loader(images, recipe, batch_size=batch_size, with_info=True, **options) as loader,
        tqdm(total=len(images), unit="image", disable=None) as progress,
    ):
        keys, left = images.keys(), len(images)
        for batch in loader:
            batch = rows_of(batch, [row < left for row in range(batch_size)])
            pixels, left = torch.stack([batch[name] for name in recipe.views], dim=1), left - batch_size
            with torch.no_grad():
                output = model(pixels.flatten(0, 1))
            if not isinstance(output, torch.Tensor) or output.shape[:1] != (pixels.shape[0] * pixels.shape[1],):
                raise ValueError(f"The model must return a tensor with a row for each image, not {output!r:.80}.")
            output = output.float() if output.dtype == torch.bfloat16 else output
            arrays = (output.unflatten(0, pixels.shape[:2]) if recipe.count else output).cpu().numpy()
            for array, table, filler in zip(
                arrays, batch[CROP_SETTINGS].cpu().numpy(), batch["__filler__"].tolist(), strict=True
            ):
                yield next(keys), None if filler else array, table
            progress.update(len(arrays))


def _stored(array: Array, as_json: bool) -> bytes:
    if as_json:
        return json.dumps(array.ravel().tolist()).encode()
    if array.dtype == np.int64 and (array == array.astype(np.int32)).all():
        array = array.astype(np.int32)
    np.save(out := io.BytesIO(), array)
    return out.getvalue()
