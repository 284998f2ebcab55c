"""Folders of loose files, as inputs for `pack`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from daliload.base.config import CONF, read_yaml
from daliload.base.errors import DataError, check_choice
from daliload.sources.content.extensions import IMAGE_EXTENSIONS
from daliload.sources.content.members import GZIPPED
from daliload.sources.formats.folders import classes_of, members_under
from daliload.sources.formats.join import Name
from daliload.sources.locating.discovery import SPLITS

LAYOUTS = ("auto", "classes", "files", "modalities")


class LooseSample(NamedTuple):
    key: str
    members: dict[str, Any]  # each a Path, or the class number

    def __repr__(self) -> str:
        return repr(str(next(iter(self.members.values()))))


class Loose(NamedTuple):
    layout: str
    splits: dict[str, list[LooseSample]]
    classes: list[str]
    left_out: list[str]  # files that belong to no sample


def as_example(sample: LooseSample) -> tuple[str, dict[str, Any]]:
    return sample.key, sample.members


def stored_key(stem: str) -> str:
    """Readers of WebDataset end a key at the first dot of its last name."""
    folder, slash, name = stem.rpartition("/")
    return "".join(letter if letter.isprintable() else "_" for letter in folder + slash + name.replace(".", "_"))


def extension_of(name: Name) -> str:
    return f"{name.extension}.gz" if name.encoding >= GZIPPED else name.extension


def find_samples(source: str, layout: str, split: str) -> Loose:
    """`split` names the result, unless the folder holds folders such as train/ and val/."""
    check_choice("layout", layout, LAYOUTS)
    root = os.path.abspath(os.path.expanduser(source))
    if not os.path.isdir(root):
        raise DataError(f"{source} is not a folder. Check the path.")
    inner = classes_of(root)
    roots = {name: f"{root}/{name}" for name in inner} if inner and set(inner) <= set(SPLITS) else {split: root}
    if layout == "auto" and _are_modalities(classes_of(next(iter(roots.values())))):
        layout = "modalities"
    left_out: list[str] = []
    found = {
        name: list(_by_modality(folder) if layout == "modalities" else _by_image(folder, left_out))
        for name, folder in roots.items()
    }
    samples = [sample for listed in found.values() for sample in listed]
    for name in (name for name, listed in found.items() if not listed):
        raise DataError(f"{roots[name]} holds no images. Check the path, or name the layout with layout=modalities.")
    in_folders = all("/" in sample.key for sample in samples)
    if layout == "auto":
        captioned = 2 * sum(bool({"txt", "txt.gz", "cls"} & sample.members.keys()) for sample in samples) > len(samples)
        layout = "classes" if any("/" in sample.key for sample in samples) and not captioned else "files"
    if layout == "classes" and not in_folders:
        stray = next(sample for sample in samples if "/" not in sample.key)
        raise DataError(f"{stray!r} lies in no class folder. Move it into one, or pack without labels: layout=files.")
    labelled = layout == "classes" or (layout == "modalities" and in_folders)
    classes = sorted({sample.key.partition("/")[0] for sample in samples}) if labelled else []
    numbers = {name: number for number, name in enumerate(classes)}
    for sample in samples if labelled else ():
        sample.members.setdefault("cls", numbers[sample.key.partition("/")[0]])
    return Loose(layout, found, classes, left_out)


def _are_modalities(folders: list[str]) -> bool:
    tables = [read_yaml(CONF / "modalities" / f"{table}.yaml") for table in ("fourm", "fourm_tokenizer")]
    known = {"crop_settings", *(name.partition("@")[0] for table in tables for name in table)}
    found = [name for name in folders if name.partition("@")[0] in known or name.startswith("tok_")]
    return 2 * len(found) > len(folders)  # A class may well be called "normal".


def _by_modality(root: str) -> Iterator[LooseSample]:
    samples: dict[str, dict[str, Any]] = {}
    for modality in classes_of(root):
        for name, path in members_under(f"{root}/{modality}"):
            samples.setdefault(name.stem, {})[f"{modality}.{extension_of(name)}"] = Path(path)
    return (LooseSample(stored_key(stem), members) for stem, members in samples.items())


def _by_image(root: str, left_out: list[str]) -> Iterator[LooseSample]:
    """Each image with the files of its name, such as KEY.txt and KEY.depth.png."""
    files = list(members_under(root))
    images = {name.stem for name, _ in files if name.extension in IMAGE_EXTENSIONS}
    samples: dict[str, tuple[list[tuple[str, str]], dict[str, Any]]] = {}
    for name, path in files:
        stem, member = name.stem, extension_of(name)
        if name.inner[:1].isalpha() and (owner := stem[: -len(name.inner) - 1]) in images:
            stem, member = owner, f"{name.inner}.{member}"
        if stem not in images:
            left_out.append(path)
        elif member in IMAGE_EXTENSIONS:
            samples.setdefault(stem, ([], {}))[0].append((member, path))
        else:
            samples.setdefault(stem, ([], {}))[1][member] = Path(path)
    taken: set[str] = set()
    for stem, (pictures, others) in samples.items():
        for extension, path in pictures:
            # As in ImageFolder, 1.jpg and 1.png are two samples.
            key = stored_key(stem)
            while key in taken:
                key += f"_{extension}"
            taken.add(key)
            yield LooseSample(key, {extension: Path(path), **others})
