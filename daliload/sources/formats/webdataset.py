"""WebDataset tars, alone or one for each modality."""

import os
import re
from functools import partial

from daliload.base.errors import DamageError, listed
from daliload.sources.content.tar import Listing, NotTarError, list_tar
from daliload.sources.formats.index import Cell, Index, descriptor
from daliload.sources.formats.join import Join, Member, split_name
from daliload.sources.formats.named_files import NamedFiles
from daliload.sources.locating.found import Shard
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import base_name, parent, shown


class WebDataset(NamedFiles):
    name = "webdataset"
    layout = "WebDataset tars"
    file_names = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)

    def scan(self, shard: Shard, index: Index) -> None:
        join, label = Join(self.request, shard.folders, loose=False), shown(shard.files[0].url)
        cut: set[str] = set()
        for slot, file in enumerate(shard.files):
            # Cached apart from the index, so that another recipe need not list the tar again.
            listing = self.storage.remembered(("tar", file), Listing, partial(self._list, file))
            if listing.damage:
                index.notes.damage.append(f"{shown(file.url)} is incomplete: {listing.damage}")
                if name := split_name(os.fsdecode(listing.cut_member)):
                    cut |= {name.stem, name.stem.rpartition(".")[0]}
            for path in listing.dead_links:
                join.left_out.add(os.fsdecode(path), "a link out of its tar", "Make the tar with --dereference.")
            members = [(os.fsdecode(path), (file, slot, offset, size)) for path, offset, size in listing.members]
            folder = shard.folders[slot] if shard.folders else base_name(parent(file.url))
            join.add(folder, [(path, path, place) for path, place in members])
        samples = join.samples()
        if index.notes.damage:
            if self.names.lists:  # Nothing shows whether the last sample's list was whole.
                cut.update(list(samples)[-1:])
            for key in [key for key, sample in samples.items() if not join.complete(sample) or key in cut]:
                join.leave(samples.pop(key), "of a sample that is cut off", data=False)
        if join.repeated:
            join.warnings.append(f"{label} repeats names; the last of each counts: {listed(join.repeated, 5)}")
        if not self.has_declared_counts:
            samples = self._of_split(index, join, samples, label)
        self._write(index, list(samples.items()), [join])

    def _cell(self, index: Index, member: Member) -> Cell:
        _, slot, offset, size = member.place
        return offset, descriptor(size, slot, member.name.encoding)

    def _stored(self, member: Member) -> bytes:
        file, _, offset, size = member.place
        if size > self.source.max_member_bytes:
            raise ValueError("it is too large")
        with self.storage.opened(file) as stored:
            return os.pread(stored.fileno(), size, offset)

    def _list(self, file: File) -> Listing:
        try:
            with self.storage.opened(file) as stored:
                return list_tar(f"/proc/self/fd/{stored.fileno()}")
        except NotTarError:
            raise DamageError(
                f"{shown(file.url)} is not a tar file. If it is a TFRecord file or a table, pass "
                "Source(..., format=...); otherwise copy it again, or leave it out of the pattern"
            ) from None
