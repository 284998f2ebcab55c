"""From each row's objects, as a worker has planned them, to the tensors that the models take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daliload.base.arrays import Array

_Rows = Sequence[dict[str, Any]]


def for_transformers(pixels: Any, rows: _Rows, *, padded_boxes: bool) -> dict[str, Any]:
    canvas = np.array(pixels.shape[2:])
    entries = [_entry(row, canvas if padded_boxes else None) for row in rows]
    return {
        "pixel_values": pixels,
        "pixel_mask": _pixel_mask(pixels, [row["size"] for row in rows]),
        "labels": _tensors(entries, [canvas] * len(rows), pixels.device),
    }


def for_torchvision(pixels: Any, rows: _Rows) -> dict[str, Any]:
    sizes = [row["size"] for row in rows]
    images = [image[:, :height, :width] for image, (height, width) in zip(pixels, sizes, strict=True)]
    return {"images": images, "targets": _tensors(rows, sizes, pixels.device)}


def for_mask2former(pixels: Any, maps: Sequence[Array], classes: Sequence[Array]) -> dict[str, Any]:
    """A mask for each of the `classes` that a label map has. The workers have listed those, so no GPU is waited for."""
    class_labels = list(_split(classes, pixels.device))
    flat_maps = _split([labels.ravel() for labels in maps], pixels.device)
    sizes = [labels.shape for labels in maps]
    masks = []
    for flat, (height, width), present in zip(flat_maps, sizes, class_labels, strict=True):
        of_row = _zeros((len(present), *pixels.shape[2:]), "float32", pixels.device)
        of_row[:, :height, :width] = flat.view(height, width) == present[:, None, None]
        masks.append(of_row)
    return {"pixel_mask": _pixel_mask(pixels, sizes), "mask_labels": masks, "class_labels": class_labels}


def _entry(row: dict[str, Any], canvas: Array | None) -> dict[str, Any]:
    """Its boxes become centres and sizes, as fractions of the `canvas` or else of its image."""
    size = row["size"] if canvas is None else canvas
    low = row["boxes"][:, :2]
    high = row["boxes"][:, 2:]
    boxes = np.column_stack([(low + high) / 2, high - low]) / size[[1, 0, 1, 0]]
    entry = {"class_labels" if name == "labels" else name: value for name, value in row.items()}
    entry |= {"boxes": boxes.astype(np.float32), "size": size}
    if canvas is not None:
        entry["unpadded_size"] = row["size"]
    return entry


def _pixel_mask(pixels: Any, sizes: Sequence[Any]) -> Any:
    """int64 [batch, height, width]: 0 on the padding."""
    masks = _zeros((len(sizes), *pixels.shape[2:]), "int64", pixels.device)
    for mask, (height, width) in zip(masks, sizes, strict=True):
        mask[:height, :width] = 1
    return masks


def _tensors(rows: _Rows, sizes: Sequence[Array], device: Any) -> list[dict[str, Any]]:
    """Each key goes to the device in one piece. A mask travels as the least box that holds it."""
    names = [name for name in rows[0] if name != "masks"]
    columns = [_split([row[name] for row in rows], device) for name in names]
    entries = [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]
    flat = [patch.ravel() for row in rows for _, patch in row.get("masks", ())]
    patches = iter(_split(flat, device) if flat else ())
    for row, entry, size in zip(rows, entries, sizes, strict=True):
        if "masks" not in row:
            continue
        entry["masks"] = _zeros((len(row["masks"]), *size), "uint8", device)
        for mask, ((top, left), patch) in zip(entry["masks"], row["masks"], strict=True):
            height, width = patch.shape
            mask[top : top + height, left : left + width] = next(patches).view(height, width)
    return entries


def _split(arrays: Sequence[Array], device: Any) -> Sequence[Any]:
    import torch  # Only the training process needs it.

    return torch.from_numpy(np.concatenate(arrays)).to(device).split(list(map(len, arrays)))


def _zeros(shape: Any, dtype: str, device: Any) -> Any:
    """On the CPU, NumPy's cost nothing until they are written."""
    import torch

    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, dtype))
    return torch.zeros(tuple(map(int, shape)), dtype=getattr(torch, dtype), device=device)
