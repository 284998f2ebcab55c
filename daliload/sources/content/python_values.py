"""The values of a table or of a user's own data set, as the bytes of members."""

import io
import os
from collections.abc import Iterable, Mapping
from math import isnan
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.sources.content.decoded import Decoded
from daliload.sources.content.members import Encoding


def is_empty(value: Any) -> bool:
    """Whether a cell says "none", in one of the ways in which libraries write that."""
    if isinstance(value, dict):
        return all(item is None for item in value.values())
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, list | tuple) and not value) or (type(value) is float and isnan(value))


def first_filled(values: Iterable[Any]) -> Any:
    return next((value for value in values if not is_empty(value)), None)


def encoded(value: Any) -> tuple[bytes, int]:
    """A cell's bytes, and their encoding."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass"), Encoding.RAW
    if isinstance(value, dict) and "bytes" in value:
        value = value["bytes"]
    if value is None:
        return b"", Encoding.MISSING
    if isinstance(value, bytes):
        return value, Encoding.RAW
    if isinstance(value, float):
        return np.float64(value).tobytes(), Encoding.FLOAT64
    numbers = value if isinstance(value, list) else [value]
    if numbers and all(isinstance(number, int) and abs(number) < 2**63 for number in numbers):
        return np.array(numbers, np.int64).tobytes(), Encoding.INT64
    return msgspec.json.encode(value, enc_hook=_in_json), Encoding.JSON


def _in_json(value: Any) -> Any:
    """An image inside a message only marks its place."""
    if isinstance(value, Image.Image):
        return None
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and numbers
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"it holds a {type(value).__name__}, which is no JSON value")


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


def as_decoded(value: Any) -> Decoded | None:
    """An image that is given as pixels. None for any other value."""
    if isinstance(value, Image.Image):
        if value.mode == "F":
            raise ValueError("it is an image of floats; give 8 or 16 bits")
        return value
    if not hasattr(value, "__array__"):
        return None
    array = np.asarray(value)
    return None if _is_file(array) else _from_array(array)


def as_encoded_image(value: Any) -> tuple[bytes, int]:
    if hasattr(value, "__array__"):
        return np.asarray(value).tobytes(), Encoding.RAW
    return as_value(value)


def _is_file(array: Array) -> bool:
    """As torchvision's read_file gives one."""
    return array.dtype == np.uint8 and array.ndim == 1


def _from_array(array: Array) -> Decoded:
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    colour = array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] in (3, 4)
    grey = array.dtype in (np.uint8, np.uint16, bool) and array.ndim == 2
    if not colour and not grey:
        raise ValueError(
            f"it is {array.dtype} {list(array.shape)}, and an image is uint8 [H, W, 3] or [H, W]; "
            "leave ToTensor and Normalize to the recipe"
        )
    is_plain = array.dtype == np.uint8 and array.shape[2:] != (4,)
    return array if is_plain else Image.fromarray(array)
