"""The first phase: each chunk of inputs becomes one file of encoded examples.

A chunk file is its examples as MessagePack, one after another, then its `Summary`, then that summary's length.
"""

import hashlib
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from daliload.base.errors import DataError, spelt
from daliload.base.files import atomic
from daliload.building.examples import MODULUS, Schema, as_stored, encode_example, hash_of, modality_of
from daliload.building.freshness import Opened, are_unchanged, watching
from daliload.building.scaling import InPixelsError
from daliload.building.shrinking import Shrinker

# An example's place, with the 128-bit hash that orders it.
ENTRY = np.dtype([("high", "u8"), ("low", "u8"), ("chunk", "i8"), ("offset", "i8"), ("size", "i8")])


class Summary(msgspec.Struct):
    inputs: str  # their fingerprint
    count: int
    entries: bytes = b""
    modalities: list[str] = []
    skipped: list[dict[str, str]] = []
    content: int = 0  # the sum of its members' hashes
    opened: Opened = {}  # the files that were read for it


def chunk_path(folder: Path, number: int) -> Path:
    return folder / f"chunk-{number:08d}"


def read_example(folder: Path, entry: Any) -> tuple[str, dict[str, bytes]]:
    with open(chunk_path(folder, entry["chunk"]), "rb", buffering=0) as file:
        return msgspec.msgpack.decode(os.pread(file.fileno(), entry["size"], entry["offset"]))


@dataclass(frozen=True, kw_only=True)
class ChunkWriter:
    process: Callable[[Any], Any]
    fingerprint: Callable[[list[Any]], str]
    folder: Path | None  # None only sums the examples up.
    split: str
    schema: Schema | None
    per_modality: bool
    skip: bool
    shrink: Shrinker | None

    def __call__(self, job: tuple[int, list[Any]]) -> Summary:
        number, inputs = job
        if self.folder is None:
            return self._write(number, inputs, Summary("", len(inputs)), None)
        summary = Summary(self.fingerprint(inputs), len(inputs))
        path = chunk_path(self.folder, number)
        if (finished := _read_summary(path)) and self._can_be_kept(finished, summary.inputs):
            return finished
        with atomic(path, durable=True) as file:
            self._write(number, inputs, summary, file)
            length = file.write(msgspec.msgpack.encode(summary))
            file.write(length.to_bytes(8))
        return summary

    def _can_be_kept(self, finished: Summary, fingerprint: str) -> bool:
        is_whole = bool(finished.content) and (self.skip or not finished.skipped)
        return is_whole and finished.inputs == fingerprint and are_unchanged(finished.opened)

    def _write(self, number: int, inputs: list[Any], summary: Summary, file: BinaryIO | None) -> Summary:
        entries = []
        modalities: dict[str, None] = {}
        with watching() as summary.opened:
            for given in inputs:
                if not (example := self._example(given, summary)):
                    continue
                key, members = example
                for folder, name, content in as_stored(key, members, per_modality=self.per_modality):
                    summary.content = (summary.content + hash_of(folder, name, content)) % MODULUS
                offset = size = 0
                if file:
                    offset = file.tell()
                    size = file.write(msgspec.msgpack.encode(example))
                rank = hashlib.blake2b(f"{self.split}\0{key}".encode(), digest_size=16).digest()
                entries.append((int.from_bytes(rank[:8]), int.from_bytes(rank[8:]), number, offset, size))
                modalities |= dict.fromkeys(map(modality_of, members))
        summary.entries = np.array(entries, ENTRY).tobytes()
        summary.modalities = list(modalities)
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
                f"The input {given!r:.200} has places in pixels, in its member {error.args[0]!r}, that are no "
                "objects' boxes or masks. They would not fit its shrunk image. Pack without max_side, or store them as "
                "fractions from 0 to 1."
            ) from None
        except ImportError:  # No input is at fault, and so none is skipped.
            raise
        except Exception as error:  # the user's own code
            name = f"{given!r:.200}"
            cause = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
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
