"""From each row's objects, as a worker has planned them, to the tensors that the models take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daliload.base.arrays import Array

_Rows = Sequence[dict[str, Any]]


def for_transformers(pixels: Any, rows: _Rows, *, padded_boxes: bool) -> dict[str, Any]:
    canvas, named = np.array(pixels.shape[2:]), []
    for row in rows:
        size, corners = canvas if padded_boxes else row["size"], row["boxes"]
        boxes = (
            np.column_stack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
            / size[[1, 0, 1, 0]]
        )
        own = {"class_labels" if name == "labels" else name: value for name, value in row.items()}
        named.append(
            own
            | {"boxes": boxes.astype(np.float32), "size": size}
            | ({"unpadded_size": row["size"]} if padded_boxes else {})
        )
    labels = _tensors(named, [canvas] * len(rows), pixels.device)
    valid = _zeros((len(rows), *canvas), "int64", pixels.device)
    for own, row in zip(valid, rows, strict=True):
        own[: row["size"][0], : row["size"][1]] = 1
    return {"pixel_values": pixels, "pixel_mask": valid, "labels": labels}


def for_torchvision(pixels: Any, rows: _Rows) -> dict[str, Any]:
    images = [image[:, : row["size"][0], : row["size"][1]] for image, row in zip(pixels, rows, strict=True)]
    return {"images": images, "targets": _tensors(rows, [row["size"] for row in rows], pixels.device)}


def _tensors(rows: _Rows, sizes: Sequence[Array], device: Any) -> list[dict[str, Any]]:
    """Each key goes to the device in one piece. A mask travels as the least box that holds it."""
    names = [name for name in rows[0] if name != "masks"]
    columns = [_split([row[name] for row in rows], device) for name in names]
    found = [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]
    flat = [patch.ravel() for row in rows for _, patch in row.get("masks", ())]
    patches = iter(_split(flat, device) if flat else ())
    for row, own, size in zip(rows, found, sizes, strict=True):
        if "masks" in row:
            own["masks"] = _zeros((len(row["masks"]), *size), "uint8", device)
            for mask, ((top, left), patch) in zip(own["masks"], row["masks"], strict=True):
                mask[top : top + len(patch), left : left + patch.shape[1]] = next(patches).view(patch.shape)
    return found


def _split(arrays: Sequence[Array], device: Any) -> Sequence[Any]:
    import torch  # Only the training process needs it.

    return torch.from_numpy(np.concatenate(arrays)).to(device).split(list(map(len, arrays)))


def _zeros(shape: Any, dtype: str, device: Any) -> Any:
    """On the CPU, NumPy's cost nothing until they are written."""
    import torch

    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, dtype))
    return torch.zeros(tuple(map(int, shape)), dtype=getattr(torch, dtype), device=device)
