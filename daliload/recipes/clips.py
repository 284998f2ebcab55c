"""Decodes the frames that a recipe has chosen, and keeps of each only what its views show."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import RejectedError, spelt
from daliload.base.parallel.processes import check_fits
from daliload.pixels.cropping import window_of
from daliload.pixels.table import BLANK_IMAGE
from daliload.pixels.views import Crops, View
from daliload.recipes.values import Reading
from daliload.sources.content.images import Images
from daliload.sources.content.members import Members
from daliload.sources.indexing.rows import Rows
from daliload.sources.videos.video import FrameFolder, Video, VideoFile, inspect_frames

MOST_BYTES = 2**31  # of one sample's decoded frames


class Frames(NamedTuple):
    members: Members  # for each crop, each of its frames as an image
    cuts: Array  # int64 [images, 4]: the box of each of the field's videos that those hold
    faults: dict[int, str]  # by the number of such a video


def chosen_frames(
    crops: Mapping[str, Crops], views: Mapping[str, View], reading: Reading, rows: Rows
) -> dict[str, Frames]:
    """For each field that is shown in frames. `crops` are those of each view. Raises `RejectedError` for bad videos."""
    frames = {}
    for field, videos in reading.videos.items():
        shown = [(crops[name], view) for name, view in views.items() if view.field == field]
        if not shown or not (videos or shown[0][1].frames):
            continue
        frames[field] = _decode_frames(shown, reading.images[field], videos)
        owners = reading.owners.get(field, range(len(rows)))
        causes = {int(owners[video]): cause for video, cause in frames[field].faults.items()}
        if causes:
            raise RejectedError({row: rows.bad(row, field, cause) for row, cause in causes.items()})
    return frames


def decodes_while_planning(views: Mapping[str, View]) -> bool:
    """Whether planning decodes for these views, which takes long and starts threads."""
    return any(view.frames for view in views.values())


def info_of_crops(views: Mapping[str, View], crops: Mapping[str, Crops], count: int) -> dict[str, Array]:
    """For `with_info`: the frames that each of `count` rows shows in the first view that has any; -1 without it."""
    for name, view in views.items():
        if view.frames:
            frames = crops[name].frames if name in crops else None
            shape = (count, *view.time_axes)
            return {"__frames__": np.full(shape, -1) if frames is None else frames.reshape(shape)}
    return {}


def _decode_frames(shown: list[tuple[Crops, View]], images: Images, videos: Mapping[int, Video]) -> Frames:
    """For the views of one field. A frame is decoded once, however many crops show it."""
    numbers, owners, needed = _chosen(shown, videos)
    cuts = np.column_stack([0 * images.sizes, images.sizes])
    lines = np.arange(numbers.size).reshape(numbers.shape)
    stills = ~np.isin(owners, list(videos))
    placed = [(lines[stills].ravel(), images.members.take(owners[stills].repeat(numbers.shape[1])))] * int(stills.any())
    files = list[tuple[int, VideoFile, Array]]()
    folders = list[tuple[int, FrameFolder, Array]]()
    faults = dict[int, str]()
    batch_bytes = 0
    for owner, video in videos.items():
        if not (own := needed & (owners == owner)).any():
            continue
        if isinstance(video, VideoFile):
            cuts[owner] = _cut(shown, own, images.sizes[owners])
            if (size := 3 * int(cuts[owner, 2:].prod()) * len(np.unique(numbers[own]))) > MOST_BYTES:
                faults[owner] = f"its frames would take {size:,} bytes, and {MOST_BYTES:,} are the limit"
            files.append((owner, video, own))
            batch_bytes += size
        elif isinstance(video, FrameFolder):
            folders.append((owner, video, own))
    if folders:
        inspected = inspect_frames([(video, numbers[own].ravel()) for _, video, own in folders])
        faults |= {folders[place][0]: cause for place, cause in inspected.faults.items()}
        placed.append((np.concatenate([lines[own].ravel() for _, _, own in folders]), inspected.members))
    if files and not faults:
        advice = f"Lower {spelt('batch_size')} or the frames, or shrink the videos with `daliload pack max_side=`."
        check_fits(batch_bytes, "A batch's decoded frames", advice, copies=4)
        members = _decoded([(owner, video, numbers[own].ravel()) for owner, video, own in files], cuts, faults)
        placed.append((np.concatenate([lines[own].ravel() for _, _, own in files]), members))
    return Frames(Members.placed(placed, numbers.size, BLANK_IMAGE), cuts, faults)


def _chosen(shown: list[tuple[Crops, View]], videos: Mapping[int, Video]) -> tuple[Array, Array, Array]:
    """Each crop's frames, its video, and whether any view shows it."""
    first = shown[0][0]
    if first.frames is None or not all(np.array_equal(crops.frames, first.frames) for crops, _ in shown):  # type: ignore[arg-type]
        raise ValueError("Each view of a video needs Crops(frames=...), and all the same. For others, use two fields.")
    owners = np.arange(len(first.box)) if first.image is None else first.image
    needed = np.any([np.broadcast_to(crops.present, len(owners)) for crops, _ in shown], axis=0)
    for owner, own in zip(owners[needed].tolist(), first.frames[needed], strict=True):
        if owner in videos and not 0 <= own.min() <= own.max() < videos[owner].frames:
            raise ValueError(f"Crops(frames=...) has {own.tolist()}, for a video of {videos[owner].frames} frames.")
    return first.frames, owners, needed


def _cut(shown: list[tuple[Crops, View]], own: Array, sizes: Array) -> Array:
    """The smallest box of one video that holds all that its crops read."""
    windows = np.concatenate([window_of(crops, view, sizes)[own] for crops, view in shown])
    size = sizes[own][0]
    low = windows[:, :2].min(axis=0).clip(0, size - 1)
    return np.concatenate([low, (windows[:, :2] + windows[:, 2:]).max(axis=0).clip(low + 1, size) - low])


def _decoded(wanted: list[tuple[int, VideoFile, Array]], cuts: Array, faults: dict[int, str]) -> Members:
    """Each of the wanted frames, within its video's cut."""
    frames: list[Array] = []
    for owner, video, numbers in wanted:
        top, left, height, width = cuts[owner].tolist()
        distinct, which = np.unique(numbers, return_inverse=True)
        pixels = np.empty((len(distinct), height, width, 3), np.uint8)
        try:
            for kept, frame in zip(pixels, video.rgb(distinct), strict=True):
                kept[...] = frame[top : top + height, left : left + width]
        except ValueError as error:
            faults[owner] = str(error)
        frames += [pixels[place] for place in which.tolist()]
    return Members.of_decoded(frames)
