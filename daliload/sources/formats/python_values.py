"""The values of a user's own data set, as the bytes of members."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.sources.content.members import Encoding
from daliload.sources.formats.tables.copying import encoded, is_empty


def as_pages(value: Any) -> dict[str, Any]:
    if is_empty(value := plain(value)):
        return {}
    if isinstance(value, Mapping) and "bytes" not in value:
        return {str(name): page for name, page in value.items()}
    items = value if isinstance(value, list | tuple) else [value]
    return {str(number): page for number, page in enumerate(items)}


def plain(value: Any) -> Any:
    """NumPy's and torch's scalars as Python's, and pandas' arrays of objects as lists."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.tolist()
    return value.item() if getattr(value, "ndim", None) == 0 else value


def as_value(value: Any) -> tuple[bytes, int]:
    value = plain(value)
    if hasattr(value, "__array__"):
        np.save(out := io.BytesIO(), np.asarray(value), allow_pickle=False)
        return out.getvalue(), Encoding.NPY
    return encoded(bytes(value) if isinstance(value, bytearray | memoryview) else value)


def as_image(value: Any) -> tuple[bytes, int]:
    """Pixels travel as a PNG that is not compressed."""
    if not isinstance(value, Image.Image) and hasattr(value, "__array__"):
        value = _from_array(np.asarray(value))
    if not isinstance(value, Image.Image):
        return as_value(value)
    if value.mode == "F":
        raise ValueError("it is an image of floats; give 8 or 16 bits")
    image = (
        value
        if value.mode in ("1", "L", "P", "RGB", "RGBA", "LA") or value.mode.startswith("I")
        else value.convert("RGB")
    )
    if image.mode == "I":
        image = Image.fromarray(np.asarray(image).clip(0, 65535).astype(np.uint16))
    image.save(out := io.BytesIO(), "PNG", compress_level=0, exif=value.info.get("exif", b""))
    return out.getvalue(), Encoding.RAW


def as_header(value: Any) -> tuple[bytes, int]:
    """Enough of `as_image` to tell its size. That spares decoding a Pillow image, and encoding it again."""
    if isinstance(value, Image.Image) and "exif" not in value.info:
        return f"P5 {value.width} {value.height} 255 ".encode(), Encoding.RAW
    return as_image(value)


def _from_array(array: Array) -> Any:
    if array.dtype == np.uint8 and array.ndim == 1:
        return array.tobytes()  # as torchvision's read_file gives
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    colour = array.ndim == 3 and array.shape[2] in (3, 4)
    if not (array.dtype == np.uint8 and colour) and not (
        array.dtype in (np.uint8, np.uint16, bool) and array.ndim == 2
    ):
        raise ValueError(
            f"it is {array.dtype} {list(array.shape)}, and an image is uint8 [H, W, 3] or [H, W]; "
            "leave ToTensor and Normalize to the recipe"
        )
    return Image.fromarray(array)
