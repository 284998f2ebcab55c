"""The first phase: each chunk of inputs becomes one file of encoded examples.

A chunk file is its examples as MessagePack, one after another, then its `Summary`, then that summary's length. It is
not flushed to the disk, and is therefore used again only if its checksum is right.
"""

import hashlib
import os
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, starmap
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
import xxhash

from daliload.base.errors import DataError, spelt
from daliload.base.files import atomic, is_full_disk
from daliload.base.secrecy import scrubbed
from daliload.building.episodes import Features, agreed, encode_episode, is_episode
from daliload.building.examples import MODULUS, Schema, as_stored, check_key, encode_example, hash_of, modality_of
from daliload.building.freshness import Opened, are_unchanged, watching
from daliload.building.scaling import InPixelsError
from daliload.building.shrinking import Shrinker
from daliload.building.tars import member_blocks

# An example's place, with the 128-bit hash that orders it.
ENTRY = np.dtype([("high", "u8"), ("low", "u8"), ("chunk", "i8"), ("offset", "i8"), ("size", "i8")])


class Summary(msgspec.Struct):
    inputs: str  # their fingerprint
    count: int
    entries: bytes = b""
    modalities: list[str] = []
    skipped: list[dict[str, str]] = []
    content: int = 0  # the sum of its members' hashes
    checksum: int | None = None  # of all that stands before it
    opened: Opened = {}  # the files that were read for it
    features: Features | None = None  # of its episodes; empty if its examples are none
    first_key: str = ""


def chunk_path(folder: Path, number: int) -> str:
    return f"{folder}/chunk-{number:08d}"


class Example(msgspec.Struct, array_like=True):
    key: str
    blocks: list[tuple[str, memoryview]]  # for each member: its folder, and its bytes as they stand in a tar


_decode_example = msgspec.msgpack.Decoder(Example).decode


def read_example(folder: Path, chunk: int, offset: int, size: int) -> Example:
    descriptor = os.open(chunk_path(folder, chunk), os.O_RDONLY)
    try:
        return _decode_example(os.pread(descriptor, size, offset))
    finally:
        os.close(descriptor)


class _Encoded(NamedTuple):
    key: str
    members: dict[str, bytes]
    features: Features


def _is_pair(example: Any) -> bool:
    return isinstance(example, tuple | list | None)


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
        with atomic(path) as file:
            self._write(number, inputs, summary, file)
            length = file.write(msgspec.msgpack.encode(summary))
            file.write(length.to_bytes(8))
        return summary

    def _can_be_kept(self, finished: Summary, fingerprint: str) -> bool:
        is_whole = self.skip or not finished.skipped
        return is_whole and finished.inputs == fingerprint and are_unchanged(finished.opened)

    def _write(self, number: int, inputs: list[Any], summary: Summary, file: BinaryIO | None) -> Summary:
        entries = []
        modalities: dict[str, None] = {}
        checksum = xxhash.xxh3_64()
        offset = 0
        with watching() as summary.opened:
            for key, members, features in chain.from_iterable(self._examples(given, summary) for given in inputs):
                summary.features = features if summary.features is None else agreed(summary.features, features, key)
                summary.first_key = summary.first_key or key
                stored = as_stored(key, members, per_modality=self.per_modality)
                summary.content = (summary.content + sum(starmap(hash_of, stored))) % MODULUS
                blocks = [(folder, b"".join(member_blocks(name, content))) for folder, name, content in stored]
                record = msgspec.msgpack.encode((key, blocks))
                size = len(record)
                if file:
                    checksum.update(record)
                    file.write(record)
                rank = hashlib.blake2b(f"{self.split}\0{key}".encode(), digest_size=16).digest()
                entries.append((int.from_bytes(rank[:8]), int.from_bytes(rank[8:]), number, offset, size))
                offset += size
                modalities |= dict.fromkeys(map(modality_of, members))
        summary.entries = np.array(entries, ENTRY).tobytes()
        summary.checksum = checksum.intdigest()
        summary.modalities = list(modalities)
        return summary

    def _encoded(self, example: Any) -> _Encoded:
        if isinstance(example, tuple | list) and len(example) == 2 and is_episode(example[1]):
            if self.per_modality:
                raise ValueError("an episode's features stay together; leave out per_modality")
            return _Encoded(check_key(example[0]), *encode_episode(example[1], self.schema, self.shrink))
        key, members = encode_example(example, self.schema, per_modality=self.per_modality)
        return _Encoded(key, self.shrink(members) if self.shrink else members, {})

    def _examples(self, given: Any, summary: Summary) -> list[_Encoded]:
        """All of an input's, or none if it fails."""
        try:
            result = self.process(given)
            are_several = isinstance(result, Iterator) or (isinstance(result, list) and all(map(_is_pair, result)))
            return [self._encoded(example) for example in (result if are_several else [result]) if example is not None]
        except InPixelsError as error:
            raise DataError(
                f"The input {_shown(given)} has places in pixels, in its member {error.args[0]!r}, that are no "
                "objects' boxes or masks. They would not fit its shrunk image. Pack without max_side, or store them as "
                "fractions from 0 to 1."
            ) from None
        except ImportError:  # No input is at fault, and so none is skipped.
            raise
        except Exception as error:  # the user's own code
            if is_full_disk(error):
                raise
            name = _shown(given)
            cause = scrubbed(f"{type(error).__name__}: {error}").encode(errors="replace").decode()
            if self.skip:
                summary.skipped.append({"input": name, "cause": cause})
                return []
            failure = DataError(
                f"The input {name} of the split {self.split!r} failed: {cause}.\n"
                "Fix it and make the same call, which keeps what the fix leaves valid, or pass "
                f"{spelt('on_error', 'skip')}."
            )
            failure.add_note(scrubbed("".join(traceback.format_exception(error))))
            raise failure from None


def _shown(given: Any) -> str:
    return scrubbed(f"{given!r:.10000}")[:200]


def _read_summary(path: str) -> Summary | None:
    """None unless the chunk is whole."""
    try:
        content = memoryview(Path(path).read_bytes())
        start = len(content) - 8 - int.from_bytes(content[-8:])
        summary = msgspec.msgpack.decode(content[start:-8], type=Summary)
    except (OSError, ValueError):
        return None
    return summary if summary.checksum == xxhash.xxh3_64_intdigest(content[:start]) else None
