"""`reader="dali"`: images from `fn.readers.webdataset`, in lockstep with the external source."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from daliload.base.errors import DataError
from daliload.loader.settings import Settings
from daliload.loader.supply import IndexedSupply, Work
from daliload.order.schedule import Step
from daliload.pipeline.cuda.widening import is_narrow
from daliload.pipeline.runner import Runner
from daliload.planning.parts import OpenPart
from daliload.planning.plans import Plan
from daliload.planning.reader_indexes import write_indexes
from daliload.planning.workers.base import Ticket
from daliload.recipes.clips import decodes_while_planning
from daliload.sources.content.image_headers import PNG_HEADER
from daliload.sources.content.members import Members
from daliload.sources.key_lists import KeyList

_FIX = 'Use reader="indexed".'


def check_reader(part: OpenPart, settings: Settings, excluded: KeyList | None, *, mixture: bool) -> None:
    dataset = part.dataset
    views = part.recipe.views.values()
    cannot = {
        "read a Mixture": mixture,
        "read anything but local WebDataset tars": not dataset.is_archive or dataset.remote,
        "serve a recipe without images": not views,
        "pick one of a sample's several images": any(dataset.fields[view.field].parts for view in views),
        "give a row any number of images": any(view.pieces for view in views),
        "draw by weight or by bucket": bool(part.selection.weights or part.arrangement.bucket_count),
        "give a sample several rows": part.arrangement.spans,
        "read video": decodes_while_planning(part.recipe.views),
        "read label maps, whose palette has to be rewritten": any(view.channels == "index" for view in views),
        "mix shards, as shuffle_window above 1 asks": settings.shuffle_window > 1,
        "read several shards side by side, as lanes above 1 asks": settings.lanes > 1,
        "keep decoded images, as cache_bytes asks": bool(settings.decoder.cache_limit()),
        "replace a sample, as exclude asks": bool(excluded),
        'replace a bad sample, as on_error="skip" asks': settings.skip,
    }
    for what, asked in cannot.items():
        if asked:
            raise ValueError(f'reader="dali" cannot {what}. {_FIX}')
    for file in (file for shard in dataset.shards for file in shard.files):
        if file.url.lower().endswith("gz"):
            raise ValueError(f'reader="dali" cannot read the compressed shard {file.url}. {_FIX}')


def _has_narrow_png(members: Members) -> bool:
    return any(map(is_narrow, members.read_ends(PNG_HEADER, 0).rows()))


class ReaderSupply(IndexedSupply):
    """DALI's reader cannot seek, so each epoch and each seek has a pipeline of its own."""

    seeks = False

    def start_pipeline(self, step: Step) -> Runner:
        with tempfile.TemporaryDirectory(prefix="daliload-") as folder:  # DALI reads its indexes as it is built.
            return Runner(self.setup, write_indexes(self.planner, self.schedule, step, Path(folder)))

    def work_for(self, ticket: Ticket, plan: Plan) -> Work:
        if any((members.file < 0).any() for members in plan.images.values()):
            cause = "an image that is gzipped, left out, or of a format that needs Pillow"
            raise DataError(f'reader="dali" cannot serve {cause}. {_FIX}')
        if self.setup.gpu and any(map(_has_narrow_png, plan.images.values())):
            raise DataError(f'reader="dali" cannot serve a PNG of 2 or 4 bits on a GPU. {_FIX}')
        return Work(ticket, plan.bundle, plan.table, {}, plan)

    def assemble(self, plan: Plan, outputs: dict[str, torch.Tensor]) -> dict[str, Any]:
        self._verify(plan, outputs)
        return super().assemble(plan, outputs)

    def _verify(self, plan: Plan, outputs: dict[str, torch.Tensor]) -> None:
        for number, members in enumerate(plan.images.values()):
            for row, origin in enumerate(outputs[f"origin {number}"].numpy()):
                read = origin.tobytes().rstrip(b"\0").decode(errors="surrogateescape")
                planned = f"{members.files.paths[members.file[row]]}:{members.offset[row]}:"
                if not read.startswith(planned):
                    raise DataError(f"DALI's reader is out of step: it read {read}, and the plan has {planned} {_FIX}")
