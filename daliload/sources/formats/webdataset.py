"""WebDataset tars, alone or one for each modality."""

import os
from contextlib import ExitStack
from functools import cache, partial

from daliload.base.errors import DamageError, spelt
from daliload.sources.content.tar import Listing, NotTarError, list_tar
from daliload.sources.formats.index import Cell, Index, descriptor
from daliload.sources.formats.join import Join
from daliload.sources.formats.named_files import NamedFiles
from daliload.sources.layout import Shard
from daliload.sources.locating.naming import Member, split_name
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import base_name, parent, shown


class WebDataset(NamedFiles):
    def scan(self, shard: Shard, index: Index) -> None:
        join, label = Join(self.request, shard.folders, loose=False), shown(shard.files[0].url)
        cut: set[str] = set()
        for slot, file in enumerate(shard.files):
            # Cached apart from the index, so that another recipe need not list the tar again.
            place = None if self.remote else ("tar", file.url)
            listing = self.storage.remembered(("tar", file), Listing, partial(self._list, file), slot=place)
            if listing.damage:
                index.notes.damage.append(f"{shown(file.url)} is incomplete: {listing.damage}")
                if name := split_name(os.fsdecode(listing.cut_member)):
                    cut |= {name.stem, name.stem.rpartition(".")[0]}
            for path in listing.dead_links:
                join.left_out.add(os.fsdecode(path), "a link out of its tar", "Make it with --dereference.", lost=True)
            members = [(os.fsdecode(path), (file, slot, offset, size)) for path, offset, size in listing.members]
            folder = shard.folders[slot] if shard.folders else base_name(parent(file.url))
            join.add(folder, [(path, path, place) for path, place in members])
        samples = join.samples()
        if index.notes.damage:
            if self.names.lists:  # Nothing shows whether the last sample's list was whole.
                cut.update(list(samples)[-1:])
            for key in [key for key, sample in samples.items() if not join.complete(sample) or key in cut]:
                join.leave(samples.pop(key), "of a sample that is cut off", data=False)
        with ExitStack() as stack:
            opened = cache(lambda file: stack.enter_context(self.storage.opened(file)))

            def read(member: Member) -> bytes:
                file, _, offset, size = member.place
                return os.pread(opened(file).fileno(), size * (size <= self.source.max_member_bytes), offset)

            self._write(index, list(self._of_split(index, join, samples, label).items()), [join], read)

    def _cell(self, index: Index, member: Member) -> Cell:
        _, slot, offset, size = member.place
        return offset, descriptor(size, slot, member.name.encoding)

    def _list(self, file: File) -> Listing:
        try:
            with self.storage.opened(file) as stored:
                return list_tar(f"/proc/self/fd/{stored.fileno()}")
        except NotTarError:
            raise DamageError(
                f"{shown(file.url)} is not a tar file. If it is a TFRecord file or a table, pass "
                f"{spelt('storage.format', ...)}; otherwise copy it again, or leave it out of the pattern"
            ) from None
