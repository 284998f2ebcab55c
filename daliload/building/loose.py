"""Folders of loose files, as inputs for `pack`. They give the samples and labels that a loader would read there."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from daliload.base.config import CONF, read_yaml
from daliload.base.errors import DataError, RejectedError, check_choice
from daliload.recipes.fields import CAPTION, CONVENTIONS, LABEL, Field
from daliload.recipes.samples import Samples
from daliload.sources.content.extensions import is_hidden, is_image, is_video
from daliload.sources.content.members import GZIPPED
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.join import Join
from daliload.sources.inventory import LeftOut
from daliload.sources.locating.described import tables_of
from daliload.sources.locating.naming import Member, Name, split_name
from daliload.sources.locating.pairs import map_pairing
from daliload.sources.locating.splits import UNNAMED, in_paths, is_plain_split, is_training
from daliload.sources.locating.tree import Tree
from daliload.sources.locating.walk import files_under, folders_in
from daliload.sources.opening import counted, examine
from daliload.sources.request import Request
from daliload.sources.source import Source

LAYOUTS = ("auto", "classes", "files", "modalities", "videos")


class LooseSample(NamedTuple):
    key: str
    members: dict[str, Any]  # each a Path, or a label or caption

    def __repr__(self) -> str:
        return repr(str(next(iter(self.members.values()))))


class Loose(NamedTuple):
    layout: str
    splits: dict[str, list[LooseSample]]
    classes: list[str]
    left_out: LeftOut


def as_example(sample: LooseSample) -> tuple[str, dict[str, Any]]:
    return sample.key, sample.members


def stored_key(stem: str) -> str:
    """Readers of WebDataset end a key at the first dot of its last name."""
    folder, slash, name = stem.rpartition("/")
    return "".join(letter if letter.isprintable() else "_" for letter in folder + slash + name.replace(".", "_"))


def extension_of(name: Name) -> str:
    return f"{name.extension}.gz" if name.encoding >= GZIPPED else name.extension


def members_under(root: str, left_out: LeftOut) -> Iterator[tuple[Name, str]]:
    """The name, relative to `root`, and the path of each file that may belong to a sample."""
    for inside, path in files_under(root, left_out):
        if name := split_name(inside):
            yield name, path
        else:
            left_out.add_stray(path, "no extension")


def find_samples(given: Source, layout: str, split: str) -> Loose:
    """`split` names the result, unless the folder holds splits of its own."""
    check_choice("layout", layout, LAYOUTS)
    root = os.path.abspath(os.path.expanduser(given.path))
    if not os.path.isdir(root):
        raise DataError(f"{given.path} is not a folder. Check the path.")
    return _Finder(replace(given, path=root), layout).run(split)


class _Finder:
    def __init__(self, source: Source, layout: str) -> None:
        if layout == "videos" and not any(is_video(path) for _, path in files_under(source.path, LeftOut())):
            raise DataError(
                f"{source.path} holds no video files. Folders of frames cannot be packed; load them in place."
            )
        videos = layout == "videos" or _holds_videos(source.path)
        self._source, self._layout = source, "auto" if layout == "videos" else layout
        self._main = Field.video() if videos else Field.image()
        self._tree = Tree(self._request(CAPTION))
        self._left_out = LeftOut()

    def run(self, default: str) -> Loose:
        root, folders = self._source.path, self._split_folders()
        first = self._tree.listing(f"{root}/{folders[0]}" if folders else root)
        if self._layout == "auto" and (_are_modalities(list(first.folders)) or self._tree.modalities_among(first)[1:]):
            self._layout = "modalities"
        if self._layout == "auto" and (pairing := map_pairing(self._tree, first.path)):
            if pairing.images != "images":
                raise DataError(f"{root} has label maps in a layout that only a loader reads. Pack it with a function.")
            self._layout = "modalities"
        find = self._by_modality if self._layout == "modalities" else self._by_image
        found = {name: find(f"{root}/{name}") for name in folders} or self._by_split(find(root))
        for name in (name for name, samples in found.items() if not samples):
            fix = " ".join(entry.explained for entry in self._left_out if entry.data) or "Check the path."
            raise DataError(f"{os.path.join(root, name)} holds no images. {fix} Or name the layout: layout=modalities.")
        classes: list[str] = []
        for name in sorted(found, key=is_training, reverse=True):
            folder = f"{root}/{name}" if folders else root
            own = self._label(replace(self._source, split=name or None), folder, found[name])
            classes += [name for name in own if name not in classes]
        if self._layout == "auto":
            self._layout = "classes" if classes else "files"
        splits = {name or default: _with_stored_keys(samples) for name, samples in found.items()}
        return Loose(self._layout, splits, classes, self._left_out)

    def _request(self, *others: Field) -> Request:
        fields = {"image": self._main} | {field.names[0]: field for field in others}
        return Request(self._source, fields, CONVENTIONS, strict=True)

    def _split_folders(self) -> list[str]:
        folder = self._tree.listing(self._source.path)
        groups = self._tree.splits_among(folder)
        names = [name for split, own in groups.items() if split != UNNAMED for name in own]
        names = names or [name for name in folder.folders if len(folder.folders) == 1 and is_plain_split(name)]
        for url in folder.files if names else ():
            self._left_out.add_stray(url, "outside the splits")
        for path in (path for name, path in folder.folders.items() if names and name not in names):
            self._left_out.add(path, "outside the splits", "Pack it by itself.", folder=True)
        return names

    def _by_split(self, samples: dict[str, dict[str, Any]]) -> dict[str, dict[str, dict[str, Any]]]:
        groups = in_paths(samples, self._source.classes or (), stems=True)
        for key in groups.pop(UNNAMED, ()):
            self._left_out.add(str(next(iter(samples[key].values()))), "outside the splits")
        return {name: {key: samples[key] for key in keys} for name, keys in groups.items()} or {"": samples}

    def _by_modality(self, root: str) -> dict[str, dict[str, Any]]:
        samples: dict[str, dict[str, Any]] = defaultdict(dict)
        for url in self._tree.listing(root).files:
            self._left_out.add_stray(url, "in no modality's folder")
        for modality in folders_in(root):
            for name, path in members_under(f"{root}/{modality}", self._left_out):
                samples[name.stem][f"{modality}.{extension_of(name)}"] = Path(path)
        return dict(samples)

    def _by_image(self, root: str) -> dict[str, dict[str, Any]]:
        """Each image with the files that belong to it, such as KEY.txt and KEY.depth.png."""
        join = Join(self._request(), (), loose=True)
        join.add("", [(inside, path, path) for inside, path in files_under(root, self._left_out)])
        samples, found = join.samples(), {}
        for key, sample in samples.items():
            # As in ImageFolder, 1.jpg and 1.png are two samples. They share what else has that name.
            stem = sample.found[0][1].name.stem
            shared = [m for m in samples[stem].members if not m.is_image] if stem != key and stem in samples else []
            own = key if key != f"{stem}.{sample.found[0][1].path.rpartition('.')[2]}" else stem
            members = [sample.found[0][1], *sample.members, *shared]
            found[key] = {_member_name(member, own): Path(member.path) for member in members}
        self._left_out.merge(join.left_out)
        return found

    def _label(self, source: Source, folder: str, samples: dict[str, dict[str, Any]]) -> list[str]:
        """Give the samples the labels and captions that are no files of theirs. Returns the names of the classes."""
        listing, described = self._tree.listing(folder), False
        if self._layout != "modalities" and tables_of(self._request(CAPTION), listing):
            described = True
            self._from_tables(self._open(replace(source, path=folder, split=None), self._main, CAPTION), samples)
        if self._layout != "modalities" and tables_of(self._request(LABEL), listing):
            self._from_tables(dataset := self._open(source, self._main, LABEL), samples)
            return list(dataset.labels.classes)
        captioned = 2 * sum(bool({"txt", "txt.gz"} & members.keys()) for members in samples.values()) > len(samples)
        if self._layout == "files" or (self._layout == "auto" and (captioned or described)):
            return []
        main = Field(next(iter(listing.folders))) if self._layout == "modalities" else self._main
        if self._layout == "modalities" and not all("/" in key for key in samples):
            return []
        labels = None
        with suppress(DataError):  # as where there are no labels
            labels = self._open(replace(source, format="folders"), main, LABEL).labels
        if self._layout == "classes" or (labels and labels.depth is not None):
            for key, members in samples.items():
                if "cls" not in members:
                    members["cls"] = labels.of_key(key) if labels else None
                if members["cls"] is None:
                    raise DataError(
                        f"{LooseSample(key, members)!r} lies in no class folder. Move it into one, or pack without "
                        "labels: layout=files."
                    )
        return list(labels.classes) if labels else []

    def _open(self, source: Source, main: Field, other: Field) -> Dataset:
        examine(dataset := counted(Request(source, {"main": main, "other": other}, CONVENTIONS, strict=True)))
        return dataset

    def _from_tables(self, dataset: Dataset, samples: dict[str, dict[str, Any]]) -> None:
        """An image in several rows keeps all their captions, and one in no row is left out."""
        values, is_label = defaultdict(list), dataset.fields["other"] is LABEL
        for shard, count in enumerate(dataset.counts.tolist()):
            rows = dataset.rows(np.full(count, shard), np.arange(count))
            try:
                read = Samples(rows, ())
                found = read.integers("other").tolist() if is_label else read.values("other")
            except RejectedError as error:
                raise DataError(f"{error.rows[min(error.rows)]}. Mend that row, and pack again.") from None
            images = rows.members("main")
            for row, value in enumerate(found):
                if not images.encoding[row]:
                    raise DataError(f"{rows.missing(row, 'main')}. Mend that row, and pack again.")
                values[os.path.normpath(images.files.paths[images.file[row]])].append(value)
        for key, members in list(samples.items()):
            own = values.get(path := str(next(iter(members.values()))))
            if not own:
                self._left_out.add(path, "in no row of the tables")
                del samples[key]
            elif is_label or (len(own) == 1 and isinstance(own[0], str)):
                members["cls" if is_label else "txt"] = own[0]
            else:
                members["caption.json"] = own if len(own) > 1 else own[0]


def _holds_videos(root: str) -> bool:
    """And no image, unless it is named after one."""
    paths = [path for _, path in files_under(root, LeftOut()) if not is_hidden(path)]
    videos = {os.path.splitext(path)[0] for path in paths if is_video(path)}
    return bool(videos) and all(os.path.splitext(path)[0] in videos for path in paths if is_image(path))


def _member_name(member: Member, key: str) -> str:
    stem = member.name.stem
    rest = stem[len(key) + 1 :] if stem.startswith(key) else re.split(r"[._-]", stem)[-1]
    rest = re.sub(r"[^\w@+=.-]", "_", rest).strip("._-")
    return f"{rest}.{extension_of(member.name)}" if rest else extension_of(member.name)


def _with_stored_keys(samples: dict[str, dict[str, Any]]) -> list[LooseSample]:
    found: dict[str, LooseSample] = {}
    for key, members in samples.items():
        stored = stored_key(key)
        while stored in found:
            stored += f"_{next(iter(members)).rpartition('.')[2]}"
        found[stored] = LooseSample(stored, members)
    return list(found.values())


def _are_modalities(folders: list[str]) -> bool:
    tables = [read_yaml(CONF / "modalities" / f"{table}.yaml") for table in ("fourm", "fourm_tokenizer")]
    known = {"crop_settings", *(name.partition("@")[0] for table in tables for name in table)}
    found = [name for name in folders if name.partition("@")[0] in known or name.startswith("tok_")]
    return 2 * len(found) > len(folders)  # A class may well be called "normal".
