"""One example as `process` returns it: checked, and encoded by its members' extensions."""

import gzip
import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from daliload.base.errors import listed
from daliload.building.shrinking import DEFAULT_QUALITY
from daliload.sources.content.extensions import is_paperwork
from daliload.sources.pairing.members import split_name

MODULUS = 1 << 64  # of a sum of hashes
Schema = Mapping[str, Any]
_MEMBER = re.compile(r"[^\W_][\w@+=-]*(\.[\w@+=-]+)*")
_IMAGES = {"jpg": "JPEG", "jpeg": "JPEG", "png": "PNG", "webp": "WEBP"}


def check_key(key: Any) -> str:
    """Raises ValueError, as every function here does."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return str(key)
    if not isinstance(key, str):
        raise ValueError(f"its key is {key!r}, not a str or an int")
    folders = key.split("/")
    if "." in folders[-1]:
        raise ValueError(f"its key {key!r} has a dot, where readers of WebDataset end a key")
    odd = any(not name or name.startswith(".") or re.fullmatch(r"__.*__", name) for name in folders)
    if odd or not key.isprintable() or not split_name(f"{key}.x"):
        raise ValueError(f"its key {key!r} would not read back: use printable names, without leading dots or slashes")
    return key


def check_schema(schema: Schema | None) -> None:
    for name, form in (schema or {}).items():
        try:
            if isinstance(form, Mapping):
                check_schema(form)
            elif form not in (None, "jpg", "png", "npy") and not isinstance(form, type):
                dtype, shape = form
                np.dtype(dtype)
                np.empty([0 if side is None else min(side, 1) for side in shape])
        except (TypeError, ValueError):
            if isinstance(form, Mapping):
                raise
            raise ValueError(
                f"schema[{name!r}] must be (dtype, shape), a type such as str, or None, not {form!r}."
            ) from None


def check_form(name: str, value: Any, form: Any) -> None:
    if isinstance(form, type):
        if not isinstance(value, form) and not (form is int and isinstance(value, np.integer)):
            raise ValueError(f"{name!r} is a {type(value).__name__}, and the schema says {form.__name__}")
    elif isinstance(form, Mapping):
        if not isinstance(value, Mapping) or value.keys() != form.keys():
            raise ValueError(f"{name!r} is no dict of {listed(form)}, as the schema says")
        for inner, inner_form in form.items():
            check_form(f"{name}.{inner}", value[inner], inner_form)
    elif form is not None and not isinstance(form, str):
        array = np.asarray(value)
        (dtype, shape) = form
        fits = array.ndim == len(shape) and all(
            side in (None, found) for side, found in zip(shape, array.shape, strict=True)
        )
        if array.dtype != dtype or not fits:
            raise ValueError(
                f"{name!r} is {array.dtype} {list(array.shape)}, and the schema says {np.dtype(dtype)} {list(shape)}"
            )


def encode_example(example: Any, schema: Schema | None, *, per_modality: bool) -> tuple[str, dict[str, bytes]]:
    if (
        not isinstance(example, tuple | list)
        or len(example) != 2
        or not isinstance(example[1], Mapping)
        or not example[1]
    ):
        raise ValueError(f"process must return (key, {{member name: value}}), not {example!r:.80}")
    key = check_key(example[0])
    members = example[1]
    for name in members:
        if not isinstance(name, str) or not _MEMBER.fullmatch(name):
            raise ValueError(f"its member name {name!r} would not read back: use one such as 'jpg' or 'depth.png'")
    if len({(modality_of(name) if per_modality else name).lower() for name in members}) < len(members):
        raise ValueError(f"two of its members, {listed(members)}, would be stored under one name")
    if all(is_paperwork(f"{key}.{name}") for name in members):
        raise ValueError(f"its key {key!r} would be taken for a README or a licence, not for a sample")
    if schema is not None:
        if members.keys() != schema.keys():
            raise ValueError(f"it has the members {listed(members)}, and the schema has {listed(schema)}")
        for name, value in members.items():
            check_form(name, value, schema[name])
    return key, {name: _encode(name, value) for name, value in members.items()}


def modality_of(member: str) -> str:
    return member.partition(".")[0]


def as_stored(key: str, members: Mapping[str, bytes], *, per_modality: bool) -> list[tuple[str, str, bytes]]:
    """Each member's folder, its name in the tar, and its content, in their order there."""
    stored = []
    for name in sorted(members):
        folder = ""
        ending = name
        if per_modality:
            folder, _, rest = name.partition(".")
            ending = name if rest in ("", "gz") else rest
        stored.append((folder, f"{key}.{ending}", members[name]))
    return stored


def hash_of(folder: str, name: str, content: bytes) -> int:
    """Of one stored member. The sum over all members stands for a whole set."""
    return xxhash.xxh3_64_intdigest(content, xxhash.xxh3_64_intdigest(os.fsencode(f"{folder}/{name}")))


def _encode(name: str, value: Any) -> bytes:
    extension = name.rpartition(".")[2].lower()
    if isinstance(value, bytes | bytearray | Path):
        return value.read_bytes() if isinstance(value, Path) else bytes(value)
    if extension == "gz":
        return gzip.compress(_encode(name[:-3], value), mtime=0)
    if extension in _IMAGES:
        if isinstance(value, str):
            raise ValueError(f"{name!r} is a str; give an image, an array, its bytes or a pathlib.Path")
        image = value if isinstance(value, Image.Image) else Image.fromarray(np.asarray(value))
        out = io.BytesIO()
        image.save(out, _IMAGES[extension], quality=DEFAULT_QUALITY)
        return out.getvalue()
    if extension == "cls" and type(value) is int:
        return str(value).encode()
    return _encode_as_webdataset(name, extension, value)


def _encode_as_webdataset(name: str, extension: str, value: Any) -> bytes:
    from webdataset.writer import default_handlers  # It imports torch, which a plain copy need not wait for.

    if extension == "json" or (extension not in default_handlers and isinstance(value, list | dict)):
        return json.dumps(value, default=lambda array: array.tolist(), allow_nan=False).encode()
    if isinstance(value, str) and extension not in ("npy", "npz", "pth", "pickle", "pyd"):
        return value.encode()
    if extension not in default_handlers:
        raise ValueError(
            f"no encoder is known for {name!r}: give bytes, or end the name in jpg, png, npy, json, txt or cls"
        )
    return default_handlers[extension](value)
