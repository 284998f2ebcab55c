"""What YOLO, VOC and label maps share: each image has its annotations in a file of the same name.

They are read as a table with a row for each image.
"""

import os
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

from daliload.base.errors import DataError
from daliload.base.identity import digest
from daliload.sources.content.extensions import is_description, is_hidden, is_image
from daliload.sources.content.values import open_text
from daliload.sources.formats.tables import DerivedTables
from daliload.sources.indexing.index import Index
from daliload.sources.inventory import LeftOut
from daliload.sources.kinds import Kind
from daliload.sources.layout import Layout, Shard
from daliload.sources.locating import splits
from daliload.sources.locating.split_lists import lists_of_parts
from daliload.sources.locating.tree import Tree
from daliload.sources.locating.walk import files_under, files_version, folder_times, walk
from daliload.sources.pairing.members import Member, as_members, by_stem
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import is_remote
from daliload.sources.tables.pieces import PIECE_ROWS, Piece, Reading

Places = dict[str, list[str]]  # by split: folders of images, or files that list them
_MOST_SEARCHED = 32  # folders


class Pairing(NamedTuple):
    """Where the file that annotates an image lies."""

    images: str  # the folder on the image's path that is replaced; empty if both lie side by side
    annotations: str  # by this one
    extensions: tuple[str, ...]  # of the annotation, best first

    def twin_of(self, folder: str) -> str | None:
        """The folder with the annotations of this one's images."""
        if not self.images:
            return folder
        before, found, after = f"{folder}/".rpartition(f"/{self.images}/")
        return f"{before}/{self.annotations}/{after}".rstrip("/") if found else None


class Details(NamedTuple):
    pairing: Pairing
    places: tuple[str, ...]  # of the split that is read
    options: Any = None  # the format's own


class Annotated(DerivedTables):
    name = "paired"
    settings = ()
    has_named_shards = False
    annotation: ClassVar[Kind]  # the kind of field that it serves
    column: ClassVar[str]  # in which it does

    @classmethod
    def recognise(cls, tree: Tree) -> Layout | None:
        source = tree.request.source
        if not tree.request.reads(cls.annotation) or tree.asked or source.is_object or len(source.patterns) > 1:
            return None
        if is_remote(source.patterns[0]):
            return None
        return cls._recognise_at(tree, os.path.abspath(os.path.expanduser(source.patterns[0])))

    @classmethod
    @abstractmethod
    def _recognise_at(cls, tree: Tree, path: str) -> Layout | None: ...

    @abstractmethod
    def _columns(self, annotation: str | None, reading: Reading) -> dict[str, Any]:
        """What an image's file says, or its absence. Raises ValueError or OSError for a bad one."""

    @classmethod
    def _listed(cls, path: str, root: str, pairing: Pairing) -> list[str]:
        """The images that a list names. As VOC has it, that is by their names without the extension."""
        folder = f"{root}/{pairing.images}"
        files = [(inside, whole, None) for inside, whole in files_under(folder, LeftOut()) if is_image(inside)]
        stored = by_stem(as_members(files, (), LeftOut()))
        images = []
        for line in lines_of(path):
            name = os.path.splitext(line)[0] if is_image(line) and line not in stored else line
            namesakes = [member.path for member in stored.get(name, ())] or [f"{folder}/{name}.jpg"]
            images.append(min(namesakes, key=lambda file: not file.endswith(".jpg")))
        return images

    @classmethod
    def _layout(
        cls, tree: Tree, root: str, pairing: Pairing, places: Places, classes: Sequence[str] = (), options: Any = None
    ) -> Layout:
        storage = tree.request.storage
        split, chosen = splits.choose(places, tree.request.source.split, root)
        read = tuple(dict.fromkeys(place for of_split in places.values() for place in of_split if place in chosen))
        folders = list(filter(os.path.isdir, read))
        lists = [place for place in read if place not in folders]
        listed_in = {os.path.dirname(image) for path in lists for image in cls._listed(path, root, pairing)}
        with_images = list(filter(os.path.isdir, [*folders, *sorted(listed_in)]))
        twins = [_twin_or_itself(pairing, folder) for folder in with_images]
        files = (
            list(map(storage.stat, lists)),
            folder_times(storage, with_images + twins),
            files_version(storage, twins),
        )
        details = Details(pairing, read, options)
        return Layout(
            root,
            cls,
            split,
            {name: tuple(of_split) for name, of_split in places.items() if name != splits.UNNAMED},
            classes=tuple(classes),
            shards=(Shard((File(root, None, digest(details, classes, files)),)),),
            details=details,
        )

    @property
    def _details(self) -> Details:
        details: Details = self.layout.details
        return details

    def root(self, number: int) -> str:
        return self.shards[0].files[0].url

    def _root_of(self, number: int, first_paths: list[str]) -> str:
        return self.root(number)

    def folders_of_files(self) -> list[str]:
        return [self.root(0)]

    def _described_folders(self) -> list[str]:
        return list(filter(os.path.isdir, self._details.places))

    def scan(self, shard: Shard, index: Index) -> None:
        super().scan(shard, index)
        if not self.layout.split and all(map(os.path.isdir, self._details.places)):
            files = [path for _, path in files_under(self.root(0), LeftOut())]
            keys = [os.path.splitext(os.path.relpath(image, self.root(0)))[0] for image in self._images(LeftOut())]
            index.notes.split_lists = lists_of_parts(files, keys)

    def _pieces(self, shard: Shard, reading: Reading) -> Iterator[Piece]:
        images = self._images(reading.left_out)
        annotations = self._annotations_of(images, reading.left_out)
        self._check_each_place(images, annotations)
        labels = self._class_folders(images) if self.request.copies else {}
        for start in range(0, len(images), PIECE_ROWS):
            rows: list[dict[str, Any]] = []
            faults = {}
            for image in images[start : start + PIECE_ROWS]:
                annotation = annotations.get(image)
                row = {"image": self._from_root(image), self.column: None} | labels.get(image, {})
                try:
                    row |= self._columns(annotation, reading)
                except (ValueError, OSError) as error:
                    faults[len(rows)] = f"{annotation or image}: {error}"
                rows.append(row)
            yield Piece.of_rows(rows, reading, faults)

    def _check_each_place(self, images: list[str], annotations: dict[str, str]) -> None:
        """An image may have no objects. A whole folder without a twin has lost its annotations."""
        pairing = self._details.pairing
        twinless = [place for place in self._described_folders() if not _has_twin(place, pairing)]
        groups = [images, *([image for image in images if image.startswith(f"{place}/")] for place in twinless)]
        for group in groups:
            if group and annotations.keys().isdisjoint(group):
                folder, name = os.path.split(os.path.splitext(group[0])[0])
                expected = f"{pairing.twin_of(folder) or folder}/{name}.{pairing.extensions[0]}"
                raise DataError(
                    f"No image of {os.path.commonpath(list(map(os.path.dirname, group)))} has annotations. Those of "
                    f"{group[0]} would be {expected}."
                )

    def _class_folders(self, images: list[str]) -> dict[str, dict[str, Any]]:
        """For a copy: the label that another recipe would take from each image's folder."""
        folders: dict[str, str] = {}
        for place in self._described_folders():
            inside = {image: image.removeprefix(f"{place}/") for image in images if image.startswith(f"{place}/")}
            folders |= {image: path.partition("/")[0] for image, path in inside.items() if "/" in path}
        return {image: {"label": folder} for image, folder in folders.items()}

    def _goes_with_its_image(self, member: Member) -> bool:
        return member.name.extension not in self._details.pairing.extensions  # Those have become the row.

    def _from_root(self, path: str) -> str:
        inside = path.removeprefix(f"{self.root(0)}/")
        return os.path.relpath(path, self.root(0)) if os.path.isabs(inside) else inside

    def _read(self, path: str) -> bytes:
        if not os.path.isfile(path) or os.path.getsize(path) > self.source.max_member_bytes:
            raise ValueError("it is no file, or too large")
        with open(path, "rb") as file:
            return file.read()

    def _images(self, left_out: LeftOut) -> list[str]:
        pairing = self._details.pairing
        images = []
        others = []
        for place in self._details.places:
            if not os.path.isdir(place):
                images += self._listed(place, self.root(0), pairing)
                continue
            for inside, path in files_under(place, left_out):
                if is_image(path) and not is_hidden(inside):
                    images.append(path)
                elif not path.lower().endswith(pairing.extensions):
                    others.append(path)
        stems = {os.path.splitext(image)[0] for image in images} if self.request.copies else ()
        for path in others:
            if os.path.splitext(path)[0] not in stems:  # A copy takes the files beside an image along.
                left_out.add_stray(path, "no image")
        return list(dict.fromkeys(images))

    def _annotations_of(self, images: list[str], left_out: LeftOut) -> dict[str, str]:
        """By each image that has one. An annotation without an image is lost, unless a list picks the images."""
        pairing = self._details.pairing
        twin_of = cache(lambda folder: _twin_or_itself(pairing, folder))
        stems = {}
        for image in images:
            folder, name = os.path.split(image)
            stems[image] = f"{twin_of(folder)}/{os.path.splitext(name)[0]}"
        walked = [twin_of(place) for place in self._details.places if os.path.isdir(place)]
        folders = [folder for top in walked for folder, _ in walk(top, left_out)]
        candidates = self._candidates({*folders, *map(os.path.dirname, stems.values())})
        paired = self._paired(stems, candidates)
        used = {self._subject_of(stem) for stem in paired.values()}
        whole_folders = set(folders)
        for stem, members in candidates.items():
            is_stray = self._subject_of(stem) not in used and os.path.dirname(stem) in whole_folders
            if is_stray and self._annotates_an_image(members[0].path):
                fix = "Name it as its image is named, or restore that."
                left_out.add(members[0].path, "it annotates no image", fix, lost=True)
        return {image: self._best(candidates[stem]).path for image, stem in paired.items()}

    def _candidates(self, folders: set[str]) -> dict[str, list[Member]]:
        """The files in these folders that may be annotations, by their path without its extension."""
        candidates: dict[str, list[Member]] = {}
        for folder in filter(os.path.isdir, sorted(folders)):
            files = [(name, f"{folder}/{name}", None) for name in sorted(os.listdir(folder))]
            members = as_members(files, (), LeftOut())
            fitting = (member for member in members if member.name.ending in self._details.pairing.extensions)
            candidates |= {f"{folder}/{stem}": namesakes for stem, namesakes in by_stem(fitting).items()}
        return candidates

    def _best(self, namesakes: list[Member]) -> Member:
        return min(namesakes, key=lambda member: self._details.pairing.extensions.index(member.name.extension))

    def _paired(self, stems: dict[str, str], candidates: dict[str, list[Member]]) -> dict[str, str]:
        """Each image that has a candidate, with that one's stem. `stems` has each image's own, in the twin folder."""
        return {image: stem for image, stem in stems.items() if stem in candidates}

    def _subject_of(self, stem: str) -> str:
        """The same for all annotations of one image."""
        return stem

    def _annotates_an_image(self, path: str) -> bool:
        return not is_description(path) and not splits.is_plain_split(os.path.splitext(os.path.basename(path))[0])


def _twin_or_itself(pairing: Pairing, folder: str) -> str:
    twin = pairing.twin_of(folder)
    return twin if twin and os.path.isdir(twin) else folder


def as_spelt(tree: Tree, root: str, pairing: Pairing) -> Pairing:
    """With the names of its folders in the case in which `root` has them."""
    spellings = {name.lower(): name for name in tree.listing(root).folders}
    images, annotations = (
        name if name in tree.listing(root).folders else spellings.get(name.lower(), name)
        for name in (pairing.images, pairing.annotations)
    )
    return pairing._replace(images=images, annotations=annotations)


def first_annotations(tree: Tree, folder: str, pairing: Pairing) -> list[str]:
    """The first files that may annotate the images under a folder."""
    twin = pairing.twin_of(folder)
    if not twin or not os.path.isdir(twin) or not tree.has_media(folder):
        return []
    waiting = deque([twin])
    for _ in range(_MOST_SEARCHED):  # The first folders may have only images without objects.
        if not waiting:
            break
        listing = tree.listing(waiting.popleft())
        files = _with_extension(listing.files, pairing)
        if files and not pairing.images:
            stems = {os.path.splitext(path)[0] for path in listing.files if is_image(path)}
            files = [path for path in files if os.path.splitext(path)[0] in stems]
        if files:
            return files
        waiting.extendleft(reversed(listing.folders.values()))
    return []


def _with_extension(paths: Sequence[str], pairing: Pairing) -> list[str]:
    return [path for path in paths if path.rpartition(".")[2].lower() in pairing.extensions]


def places_in(tree: Tree, root: str, pairing: Pairing) -> Places:
    """`images/SPLIT`, `SPLIT/images`, `images` alone, or a root that lies within `images`."""
    top = tree.listing(root).folders.get(pairing.images, root)
    inner = tree.listing(top).folders
    if splits.are_splits(inner) or (len(inner) == 1 and splits.is_plain_split(next(iter(inner)))):
        folders = {_images_of(path, pairing): name for name, path in inner.items()}
        annotated = {path: name for path, name in folders.items() if _has_twin(path, pairing)}
        if not any(first_annotations(tree, path, pairing) for path in annotated):
            return {}
        return splits.grouped({path: name for path, name in annotated.items() if tree.has_media(path)})
    if not first_annotations(tree, top, pairing):
        return {}
    if top == root and splits.is_plain_split(os.path.basename(root)):
        return splits.grouped({root: os.path.basename(root)})
    return {splits.UNNAMED: [top]}


def _images_of(split: str, pairing: Pairing) -> str:
    return split if _has_twin(split, pairing) else f"{split}/{pairing.images}"


def _has_twin(folder: str, pairing: Pairing) -> bool:
    return os.path.isdir(folder) and os.path.isdir(pairing.twin_of(folder) or "")


def lines_of(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return list(filter(None, map(str.strip, open_text(file))))
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8. Save it so.") from None
