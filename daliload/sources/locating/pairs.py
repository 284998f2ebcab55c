"""Images whose annotations lie in a folder beside theirs: YOLO's, ADE20K's, Cityscapes' and VOC's layouts."""

import os
from collections.abc import Mapping
from typing import Any

from daliload.base.config import read_yaml
from daliload.base.errors import DataError, listed
from daliload.base.identity import digest
from daliload.sources.layout import Layout, Pairing, Shard
from daliload.sources.locating import splits
from daliload.sources.locating.described import instances_in
from daliload.sources.locating.tree import Tree
from daliload.sources.locating.walk import files_version, folder_times
from daliload.sources.request import Request
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import is_remote

YOLO = Pairing("images", "labels", endings=(".txt",))
VOC = Pairing("JPEGImages", "SegmentationClass")
_MAPS = [
    *(Pairing("images", name) for name in ("annotations", "masks", "labels")),
    Pairing("leftImg8bit", "gtFine", "_leftImg8bit", ("_gtFine_labelTrainIds.png", "_gtFine_labelIds.png")),
    VOC,
]
_VOC_LISTS, _YAML = "ImageSets/Segmentation", (".yaml", ".yml")
_Places = dict[str, list[str]]  # by split


def twin_of(path: str, pairing: Pairing) -> str | None:
    """The same path in the folder of annotations."""
    before, found, after = f"{path}/".rpartition(f"/{pairing.images}/")
    return f"{before}/{pairing.annotations}/{after}".rstrip("/") if found else None


def paired_layout(request: Request) -> Layout | None:
    """None if the source is laid out otherwise, or the recipe reads no annotations."""
    source, objects = request.source, bool(request.names.with_role("objects"))
    if not (objects or request.names.with_role("map")) or source.format != "auto" or len(source.patterns) > 1:
        return None
    root, tree = os.path.abspath(os.path.expanduser(source.patterns[0])), Tree(request)
    if is_remote(source.patterns[0]) or not (os.path.isdir(root) or (objects and root.lower().endswith(_YAML))):
        return None
    if objects and (declared := _declaration(tree, root)):
        content, root = read_yaml(declared), os.path.dirname(declared)
        pairing = YOLO._replace(keypoints="kpt_shape" in content)
        return _layout(request, root, pairing, _declared_places(content, declared), _classes(content, declared))
    if objects and instances_in(request, tree.listing(root)):
        return None
    found = [(own, places) for own in ([YOLO] if objects else _MAPS) if (places := _places(tree, root, own))]
    if len(found) > 1:
        raise DataError(
            f"{root} has label maps in {listed(own.annotations for own, _ in found)}. Move all but one away."
        )
    return _layout(request, root, *found[0], ()) if found else None


def map_pairing(tree: Tree, root: str) -> Pairing | None:
    """If a folder has one of images beside one of label maps."""
    folders = tree.listing(root).folders
    return next((own for own in _MAPS if own.images in folders and _places(tree, root, own)), None)


def _layout(request: Request, root: str, pairing: Pairing, places: _Places, classes: tuple[str, ...]) -> Layout:
    split, chosen = splits.choose(places, request.source.split, root)
    own = [place for place in dict.fromkeys(place for paths in places.values() for place in paths) if place in chosen]
    folders = [place for place in own if os.path.isdir(place)]
    lists = [request.storage.stat(place) for place in own if place not in folders]
    twins = [twin for place in folders if (twin := twin_of(place, pairing)) and os.path.isdir(twin)]
    if len(twins) < len(folders):
        raise DataError(
            f"{listed(folders)} must lie in a folder `{pairing.images}`, with a twin in `{pairing.annotations}`."
        )
    if lists and pairing.is_yolo:
        twins += sorted(
            {
                os.path.dirname(twin_of(path, pairing) or path)
                for place in own
                if place not in folders
                for path in listed_images(place, root, pairing)
            }
        )
    twins = list(filter(os.path.isdir, twins))
    version = digest(
        pairing,
        own,
        lists,
        classes,
        folder_times(request.storage, folders + twins),
        files_version(request.storage, twins),
    )
    others = {name: tuple(paths) for name, paths in places.items() if name != splits.UNNAMED}
    shards = (Shard((File(root, None, version),)),)
    return Layout(root, "paired", split, others, classes=classes, shards=shards, pairing=pairing, places=tuple(own))


def listed_images(path: str, root: str, pairing: Pairing) -> list[str]:
    """VOC lists names, and YOLO paths."""
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = list(filter(None, map(str.strip, file)))
    if pairing == VOC:
        return [f"{root}/{pairing.images}/{line}.jpg" for line in lines]
    return [os.path.normpath(os.path.join(os.path.dirname(path), line.replace("\\", "/"))) for line in lines]


def _places(tree: Tree, root: str, pairing: Pairing) -> _Places:
    """`images/SPLIT`, `SPLIT/images`, `images` alone, or a root that lies within `images`."""

    def annotated(path: str) -> bool:
        twin = twin_of(path, pairing) or ""
        has_files = os.path.isdir(twin) and (pairing.is_yolo or tree.has_images(twin))
        return has_files and os.path.isdir(path) and tree.has_images(path)

    images = f"{root}/{pairing.images}"
    if pairing == VOC:
        lists = (
            tree.listing(f"{root}/{_VOC_LISTS}").files
            if annotated(images) and os.path.isdir(f"{root}/{_VOC_LISTS}")
            else []
        )
        return {os.path.basename(path).removesuffix(".txt"): [path] for path in lists if path.endswith(".txt")}
    top = images if os.path.isdir(images) else root
    inner = tree.listing(top).folders
    if splits.are_splits(inner) or (len(inner) == 1 and splits.is_plain_split(next(iter(inner)))):
        paths = {name: path if annotated(path) else f"{path}/{pairing.images}" for name, path in inner.items()}
        return splits.grouped({path: name for name, path in paths.items() if annotated(path)})
    if not annotated(top):
        return {}
    named = top == root and splits.is_plain_split(os.path.basename(root))
    return splits.grouped({top: os.path.basename(root)}) if named else {splits.UNNAMED: [top]}


def _declaration(tree: Tree, root: str) -> str | None:
    if not os.path.isdir(root):
        return root
    found = [path for path in tree.listing(root).files if path.lower().endswith(_YAML) and "names" in read_yaml(path)]
    if len(found) > 1:
        raise DataError(f"{listed(found)} all declare a data set. Name one as the source.")
    return next(iter(found), None)


def _declared_places(content: Mapping[str, Any], path: str) -> _Places:
    """A `download` entry is never run. Exported sets name folders of the machine that they were made on."""
    own, places = os.path.dirname(path), dict[str, list[str]]()
    bases = [os.path.join(own, str(content.get("path") or "")), own]
    for split in (split for split in ("train", "val", "test") if content.get(split)):
        for name in map(str, content[split] if isinstance(content[split], list) else [content[split]]):
            name = name.replace("\\", "/")
            tried = [
                os.path.normpath(os.path.join(base, form))
                for base in bases
                for form in (name.removeprefix("../"), name)
            ]
            if found := next(filter(os.path.exists, tried), None):
                places.setdefault(split, []).append(found)
            elif split == "train" or split in places or isinstance(content[split], list):
                raise DataError(f"{path} names {name!r} for {split}, and {tried[0]} is missing. Correct its `path`.")
    if not places:
        raise DataError(f"{path} names no folder of images under train, val or test that exists. Correct it.")
    return places


def _classes(content: Mapping[str, Any], path: str) -> tuple[str, ...]:
    names = content.get("names")
    if isinstance(names, Mapping) and set(map(str, names)) == set(map(str, range(len(names)))):
        names = [name for _, name in sorted(names.items(), key=lambda item: int(item[0]))]
    if not isinstance(names, list) or str(content.get("nc", len(names))) != str(len(names)):
        raise DataError(f"The `names` of {path} must be a list, or be numbered from 0, and be as many as `nc` says.")
    return tuple(map(str, names))
