"""Human poses: as a sequence for pre-training, and as a vector for training their tokenizer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import fold_pairs
from daliload.base.errors import check_flags
from daliload.presets.fourm.modalities.base import Batch, Modality, Tokens
from daliload.presets.fourm.modalities.detections import mirrored

_BODY_POSE = 207
# The columns of a person's row, after its box.
_BLOCKS = {"pose": slice(4, 12), "global": slice(12, 21), "camera": slice(21, 24), "shape": slice(24, 34)}


def _table(value: Any, people: int, width: int) -> Array:
    table = np.array(value, float).reshape(people, width)
    if not np.isfinite(table).all():
        raise ValueError("it holds a null")
    return table


def _people(member: dict[str, Any]) -> Array:
    """float [people, 34]."""
    try:
        if not (count := len(member["bbox_xyxy"]) if member else 0):
            return np.empty((0, 34))
        body = member["pred_smpl_params"]
        parts = (
            member["bbox_xyxy"],
            member["pose_tokenized"],
            body["global_orient"],
            member["pred_cam"],
            body["betas"],
        )
        return np.concatenate(
            [_table(part, count, width) for part, width in zip(parts, (4, 8, 9, 3, 10), strict=True)], axis=1
        )
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"it lacks a box, pose, orientation, camera or shape for each person ({error})") from None


@dataclass(kw_only=True)
class Poses(Modality):
    type = "seq"
    needs_values = needs_crop = True
    mirror_boxes: bool = False  # The original leaves them as they are when the image is flipped.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flags(mirror_boxes=self.mirror_boxes)

    def read(self, batch: Batch) -> Tokens:
        vocabulary, count = batch.vocabulary, len(batch.samples)
        tables = batch.samples.map(self.field, _people, batch.samples.json(self.field, dict[str, Any] | list[None]))
        people, owners = np.concatenate(tables), np.arange(count).repeat([len(table) for table in tables])
        boxes = batch.geometry.into_crop(people[:, :4], owners)
        inside = (boxes[:, :2] <= 1).all(axis=1) & (boxes[:, 2:] >= 0).all(axis=1)
        people, owners, boxes = people[inside], owners[inside], boxes[inside].clip(0, 1)
        boxes = mirrored(boxes, batch.geometry.flips[owners] & self.mirror_boxes)
        values = {
            "human": vocabulary.of_boxes(boxes),
            "pose": vocabulary.of_codes(people[:, _BLOCKS["pose"]]),
            "global": vocabulary.of_values(0, 499.5 * people[:, _BLOCKS["global"]] + 499.5),
            "camera": vocabulary.of_values(0, 49.95 * people[:, _BLOCKS["camera"]].clip(-1, 19) + 49.95),
            "shape": vocabulary.of_values(0, 166.5 * people[:, _BLOCKS["shape"]] + 499.5),
        }
        blocks = [np.hstack([np.tile(vocabulary.word(word), (len(ids), 1)), ids]) for word, ids in values.items()]
        # Sorting the columns by a random number for each block shuffles the blocks; the first stays first.
        slots = (np.arange(len(owners)) - owners.searchsorted(owners))[:, None] * len(blocks) + np.arange(len(blocks))
        keys = batch.random.keys(f"{self.name} order")[owners].repeat(len(blocks))
        draws = fold_pairs(keys, slots.reshape(-1)).reshape(slots.shape)
        draws[:, 0] = np.iinfo(np.int64).min
        order = draws.repeat([block.shape[1] for block in blocks], axis=1).argsort(axis=1, kind="stable")
        ids = np.take_along_axis(np.hstack(blocks), order, axis=1)
        rows = np.split(ids, owners.searchsorted(np.arange(1, count)))
        return Tokens(
            Ragged.of_arrays([row.reshape(-1) if len(row) else np.array(vocabulary.word("none")) for row in rows])
        )


@dataclass(kw_only=True)
class PoseVector(Modality):
    @property
    def vector_size(self) -> int:
        return _BODY_POSE

    def read(self, batch: Batch) -> Array:
        members = batch.samples.json(self.field, dict[str, Any] | list[None])
        return np.array(batch.samples.map(self.field, _first_body_pose, members), np.float32)


def _first_body_pose(member: dict[str, Any]) -> Array:
    try:
        poses = member["pred_smpl_params"]["body_pose"] if member and member.get("bbox_xyxy", True) else []
        return _table(poses[0], 1, _BODY_POSE)[0] if poses else np.zeros(_BODY_POSE)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"it lacks a body_pose of {_BODY_POSE} values ({error})") from None
