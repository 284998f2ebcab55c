"""WebDataset tars, alone or one for each modality."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import NamedTuple

from daliload.base.errors import DamageError, spelt
from daliload.sources.content.tar import Listing, NotTarError, list_tar
from daliload.sources.formats.named_files import Grouped, NamedFiles, Reader
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.index import Cell, Index, Notes, descriptor
from daliload.sources.inventory import LeftOut
from daliload.sources.layout import Shard
from daliload.sources.pairing.join import Join
from daliload.sources.pairing.members import Member, split_name
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import base_name, is_remote, parent, shown


class Place(NamedTuple):
    """A member's."""

    file: File
    slot: int  # of that file among its shard's
    offset: int
    size: int


class Tar(NamedTuple):
    """What one file of a shard holds."""

    files: list[tuple[str, str, Place]]  # as `as_members` takes them
    damage: str
    cut_keys: set[str]  # those that its last member may belong to, if it ends within that


class WebDataset(NamedFiles):
    name = "webdataset"
    description = "WebDataset tars"
    settings = ("config", "companions", "samples_per_shard")
    extensions = ("tar", "tgz")
    endings = (r"\.(tar|tar\.gz|tgz)",)
    can_be_asked_for = True
    is_archive = True

    def _grouped(self, shard: Shard, notes: Notes) -> Grouped:
        join = Join(self.request, shard.folders, loose=False)
        cut_keys = set()
        for slot, file in enumerate(shard.files):
            tar = open_tar(self, file, slot, join.left_out)
            if tar.damage:
                notes.damage.append(tar.damage)
            cut_keys |= tar.cut_keys
            join.add(shard.folders[slot] if shard.folders else base_name(parent(file.url)), tar.files)
        samples = join.samples()
        if notes.damage:
            if self.names.lists or self.request.copies:  # Nothing shows whether the last sample was whole.
                cut_keys.update(list(samples)[-1:])
            for key, sample in list(samples.items()):
                if key in cut_keys or not join.complete(sample):
                    join.leave(samples.pop(key), "of a sample that is cut off", data=False)
        keyed = list(self._of_split(notes, join, samples, shown(shard.files[0].url)).items())
        return Grouped(keyed, [join], keyed)

    def _reader(self) -> AbstractContextManager[Reader]:
        return member_reader(self)

    def _cell(self, index: Index, member: Member) -> Cell:
        return cell_of(member)

    def _content(self, member: Member, read: Reader) -> bytes:
        return read(member)


def open_tar(dataset: Dataset, file: File, slot: int, left_out: LeftOut) -> Tar:
    # Cached apart from the index, so that another recipe need not list the tar again.
    superseded = None if is_remote(file.url) else ("tar", file.url)
    listing = dataset.storage.remembered(("tar", file), Listing, partial(_list, dataset, file), slot=superseded)
    for path in listing.dead_links:
        left_out.add(os.fsdecode(path), "a link out of its tar", "Make it with --dereference.", lost=True)
    files = []
    for stored, offset, size in listing.members:
        name = os.fsdecode(stored)
        files.append((name, name, Place(file, slot, offset, size)))
    if not listing.damage:
        return Tar(files, "", set())
    cut = split_name(os.fsdecode(listing.cut_member))
    cut_keys = {cut.stem, cut.stem.rpartition(".")[0]} if cut else set()
    return Tar(files, f"{shown(file.url)} is incomplete: {listing.damage}", cut_keys)


def cell_of(member: Member) -> Cell:
    place = member.place
    return place.offset, descriptor(place.size, place.slot, member.name.encoding)


@contextmanager
def member_reader(dataset: Dataset) -> Iterator[Reader]:
    limit = dataset.source.max_member_bytes
    with ExitStack() as stack:
        opened = cache(lambda file: stack.enter_context(dataset.storage.opened(file)))

        def read(member: Member) -> bytes:
            place = member.place
            if place.size > limit:
                raise ValueError(f"{member.path} is larger than max_member_bytes={limit:,}")
            return os.pread(opened(place.file).fileno(), place.size, place.offset)

        yield read


def _list(dataset: Dataset, file: File) -> Listing:
    try:
        with dataset.storage.opened(file) as stored:
            return list_tar(f"/proc/self/fd/{stored.fileno()}")
    except NotTarError:
        raise DamageError(
            f"{shown(file.url)} is not a tar file. If it is a TFRecord file or a table, pass "
            f"{spelt('storage.format', ...)}; otherwise copy it again, or leave it out of the pattern"
        ) from None
