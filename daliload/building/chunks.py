"""The first phase: each chunk of inputs becomes one file of encoded examples.

A chunk file is its examples as MessagePack, one after another, then its `Summary`, then that summary's length.
"""

import hashlib
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from daliload.base.errors import DataError, spelt
from daliload.base.files import atomic
from daliload.base.identity import digest, identity
from daliload.building.examples import Schema, encode_example, modality_of
from daliload.building.freshness import digest_files
from daliload.building.shrinking import InPixelsError, Shrinker

# An example's place, with the 128-bit hash that orders it.
ENTRY = np.dtype([("high", "u8"), ("low", "u8"), ("chunk", "i8"), ("offset", "i8"), ("size", "i8")])


class Summary(msgspec.Struct):
    inputs: str  # their digest
    count: int
    entries: bytes = b""
    modalities: list[str] = []
    skipped: list[dict[str, str]] = []


def digest_inputs(inputs: list[Any], process: str) -> str:
    """`process` is that function's identity."""
    return digest(identity(inputs), digest_files(inputs), process)


def chunk_path(folder: Path, number: int) -> Path:
    return folder / f"chunk-{number:08d}"


def read_example(folder: Path, entry: Any) -> tuple[str, dict[str, bytes]]:
    with open(chunk_path(folder, entry["chunk"]), "rb", buffering=0) as file:
        return msgspec.msgpack.decode(os.pread(file.fileno(), entry["size"], entry["offset"]))


@dataclass(frozen=True, kw_only=True)
class ChunkWriter:
    process: Callable[[Any], Any]
    identity: str  # of `process`
    folder: Path
    split: str
    schema: Schema | None
    per_modality: bool
    skip: bool
    shrink: Shrinker | None

    def __call__(self, job: tuple[int, list[Any]]) -> Summary:
        number, inputs = job
        summary, path = Summary(digest_inputs(inputs, self.identity), len(inputs)), chunk_path(self.folder, number)
        finished = _read_summary(path)
        if finished and finished.inputs == summary.inputs and (self.skip or not finished.skipped):
            return finished
        entries = []
        modalities: dict[str, None] = {}
        with atomic(path, durable=True) as file:
            for given in inputs:
                if example := self._example(given, summary):
                    hashed = hashlib.blake2b(f"{self.split}\0{example[0]}".encode(), digest_size=16).digest()
                    offset, size = file.tell(), file.write(msgspec.msgpack.encode(example))
                    entries.append((int.from_bytes(hashed[:8]), int.from_bytes(hashed[8:]), number, offset, size))
                    modalities |= dict.fromkeys(map(modality_of, example[1]))
            summary.entries, summary.modalities = np.array(entries, ENTRY).tobytes(), list(modalities)
            file.write(file.write(msgspec.msgpack.encode(summary)).to_bytes(8))
        return summary

    def _example(self, given: Any, summary: Summary) -> tuple[str, dict[str, bytes]] | None:
        try:
            example = self.process(given)
            if example is None:
                return None
            key, members = encode_example(example, self.schema, per_modality=self.per_modality)
            return key, self.shrink(members) if self.shrink else members
        except InPixelsError as error:
            raise DataError(
                f"The input {given!r:.200} has boxes or crops in pixels, in its member {error.args[0]!r}. They "
                "would not fit its shrunk image. Pack without max_side, or store them as fractions from 0 to 1."
            ) from None
        except ImportError:  # No input is at fault, and so none is skipped.
            raise
        except Exception as error:  # the user's own code
            name, cause = f"{given!r:.200}", f"{type(error).__name__}: {error}".encode(errors="replace").decode()
            if self.skip:
                summary.skipped.append({"input": name, "cause": cause})
                return None
            failure = DataError(
                f"The input {name} of the split {self.split!r} failed: {cause}.\n"
                "Fix it and make the same call, which keeps what the fix leaves valid, or pass "
                f"{spelt('on_error', 'skip')}."
            )
            failure.add_note("".join(traceback.format_exception(error)))
            raise failure from None


def _read_summary(path: Path) -> Summary | None:
    try:
        with open(path, "rb") as file:
            end = file.seek(-8, os.SEEK_END)
            size = int.from_bytes(file.read())
            file.seek(end - size)
            return msgspec.msgpack.decode(file.read(size), type=Summary)
    except (OSError, ValueError, OverflowError, msgspec.DecodeError):
        return None
