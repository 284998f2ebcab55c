"""From a recipe's crops to the parameter table and the image bytes that the pipeline takes."""

from collections.abc import Sequence

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.table import BLANK_IMAGE, BOX, FLIP, GRAY, HIDDEN, LUMA, MATRIX, MEANS, SIGMA, SOLARIZE, Columns
from daliload.pixels.views import Color, Crops, Input, View
from daliload.planning.drafts import Draft
from daliload.sources.content.members import Encoding, Files, Members

_TO_GRAY = np.array([LUMA] * 3)
_TO_YIQ = np.array([LUMA, [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)
_BLANK = np.frombuffer(bytearray(BLANK_IMAGE), np.uint8)


def describe_pixels(
    drafts: Sequence[tuple[Array, Draft]], columns: Columns, count: int
) -> tuple[Array, dict[Input, Members], dict[str, Array]]:
    """The table, each input's members, and for each view the rows that show it. `drafts` come with their rows."""
    table = columns.blank(count)
    present = {name: np.zeros(count, bool) for name in columns.views}
    images = {}
    for wanted, start in columns.regions.items():
        pieces = []
        for rows, draft in drafts:
            crops = {
                name: found
                for name, view in columns.views.items()
                if Input.of(view) == wanted and (found := draft.values.get(tuple(name.split("/"))))
            }
            if not crops:
                continue
            region, needed = _region(list(crops.values()), draft.images[wanted.field].sizes)
            table[rows, start : start + 4] = region
            for name, found in crops.items():
                present[name][rows] = found.present
                _write_view(table[:, columns.starts[name] :], rows, found, region, columns.views[name], name)
            pieces.append((rows, needed, draft.images[wanted.field].members))
        images[wanted] = _joined(pieces, count)
    return table, images, present


def _region(crops: list[Crops], sizes: Array) -> tuple[Array, Array]:
    """The smallest box of each image that holds what its views show of it, and whether they show anything."""
    low, high = sizes.copy(), np.zeros_like(sizes)
    needed = np.zeros(len(sizes), bool)
    for found in crops:
        shown = np.broadcast_to(found.present, len(sizes)).astype(bool)
        np.minimum(low, found.box[:, :2], out=low, where=shown[:, None])
        np.maximum(high, found.box[:, :2] + found.box[:, 2:], out=high, where=shown[:, None])
        needed |= shown
    low = np.where(needed[:, None], low.clip(0, sizes - 1), 0)
    return np.concatenate([low, high.clip(low + 1, sizes) - low], axis=1), needed


def _write_view(table: Array, rows: Array, crops: Crops, region: Array, view: View, name: str) -> None:
    box = np.concatenate([crops.box[:, :2] - region[:, :2], crops.box[:, 2:]], axis=1)
    table[rows, BOX : BOX + 4] = np.where(np.reshape(crops.present, (-1, 1)), box, (0, 0, 1, 1))
    table[rows, FLIP] = np.asarray(crops.flip, bool)
    if crops.hidden is not None:
        if np.shape(crops.hidden) != (len(rows), view.grid, view.grid):
            raise ValueError(f"`hidden` of the view {name!r} must be [batch, grid, grid], and its grid is {view.grid}.")
        table[rows, HIDDEN : HIDDEN + crops.hidden[0].size] = crops.hidden.reshape(len(rows), -1).astype(bool)
    if color := crops.color:
        matrix, means = _matrices(color, len(rows))
        table[rows, MATRIX:MEANS], table[rows, MEANS:GRAY] = matrix.reshape(-1, 12), means.reshape(-1, 9)
        table[rows, GRAY], table[rows, SOLARIZE] = np.asarray(color.gray, bool), np.asarray(color.solarize, bool)
        table[rows, SIGMA] = np.clip(color.blur, 0, max(view.shape))
        jitters = not np.allclose(matrix, np.eye(3, 4)) or means.any()
        used = {"jitter": jitters, "gray": color.gray, "blur": color.blur, "solarize": color.solarize}
        if undeclared := [step for step, values in used.items() if step not in view.color and np.any(values)]:
            raise ValueError(f"The view {name!r} uses the colour step {undeclared[0]!r}. Add it to the view's `color`.")


def _matrices(color: Color, count: int) -> tuple[Array, Array]:
    """The jitter as one affine map: [count, 3, 4] on the pixel, plus [count, 3, 3] on the image's mean."""

    def column(value: object, width: int = 1) -> Array:
        values = np.asarray(value, float)
        return np.broadcast_to(values[:, None] if values.ndim == 1 else values, (count, width))[..., None]

    identity = np.eye(3)
    lit = np.concatenate([identity * column(color.gain, 3), 255 * column(color.offset, 3)], axis=2)
    contrast, saturation, angle = column(color.contrast), column(color.saturation), 2 * np.pi * column(color.hue)
    centre = (1 - contrast) * ((_TO_GRAY if color.contrast_about_gray else identity) @ lit)
    turn = np.diag([1, 0, 0]) + np.cos(angle) * np.diag([0, 1, 1]) + np.sin(angle) * [[0, 0, 0], [0, 0, 1], [0, -1, 0]]
    tint = _FROM_YIQ @ turn @ _TO_YIQ @ (saturation * identity + (1 - saturation) * _TO_GRAY)
    matrix, means = tint @ (contrast * lit), tint @ centre
    matrix[..., 3] += means[..., 3]
    return matrix, means[..., :3]


def _joined(pieces: list[tuple[Array, Array, Members]], count: int) -> Members:
    """One member a row, from each part's (rows, needed, members). Any other row gets a 1x1 image."""
    if len(pieces) == 1 and len(pieces[0][0]) == count and pieces[0][1].all():
        return pieces[0][2]
    file, offset, size = np.full(count, -1), np.zeros(count, np.int64), np.full(count, len(_BLANK))
    data, first = [_BLANK], 0
    for rows, needed, members in pieces:
        held = members.file < 0
        file[rows[needed]] = np.where(held, -1, members.file + first)[needed]
        offset[rows[needed]] = (members.offset + np.where(held, sum(map(len, data)), 0))[needed]
        size[rows[needed]] = members.size[needed]
        first += len(members.files.paths)
        data.append(members.data)
    files = Files.joined([members.files for _, _, members in pieces])
    return Members(files, file, offset, size, np.full(count, Encoding.RAW), np.concatenate(data))
