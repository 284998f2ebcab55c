"""Tables that describe a folder's images: Hugging Face's imagefolder, COCO's files, and their like."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from daliload.base.errors import DataError, listed, spelt
from daliload.sources import kinds, paths
from daliload.sources.content.extensions import is_description
from daliload.sources.content.values import as_text
from daliload.sources.locating.splits import are_splits, split_of
from daliload.sources.locating.tree import Folder, Tree
from daliload.sources.locating.walk import files_version, folders_in
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, is_remote, shown
from daliload.sources.tables import coco
from daliload.sources.tables.json_rows import is_list
from daliload.sources.tables.pieces import Piece, as_list
from daliload.sources.tables.reading import pieces_of

_METADATA = re.compile(r"metadata\.(jsonl|csv|parquet)", re.IGNORECASE)
_COCO_NAMES = {
    coco.Subject.OBJECTS: re.compile(r"instances.*\.json|.*\.coco\.json"),
    coco.Subject.CAPTIONS: re.compile(r"captions_.*\.json"),
}
_FIRST = 16  # paths, by which a table's folder of images is found
_MOST_DOCUMENTS = 16  # More JSON files than these in one folder are its samples' own, and are not looked into.


def tables_of(tree: Tree, folder: Folder) -> list[str]:
    """Those that have all that the recipe needs, unless the files and folders give just the same."""
    request = tree.request
    names = request.names
    needed = [number for number, field in enumerate(names.fields) if field.required and not field.kind.leads]
    if is_remote(folder.path) or not names.leading or not needed or (tree.asked and not tree.asked.is_table):
        return []
    if request.reads(kinds.OBJECTS) and (instances := coco_files(tree, folder, coco.Subject.OBJECTS)):
        return instances  # They are too large to be read at every start.
    if request.copies and request.reads(kinds.LABEL) and (cocos := _all_coco_files(tree, folder)):
        return cocos
    may_lack_images = not names.fields[names.leading[0]].required
    tables = _fitting(tree, folder, needed, may_lack_images=may_lack_images)
    if may_lack_images or tree.asked or request.copies:
        return tables
    return [] if all(_is_given_alike(request, folder, table, needed) for table in tables) else tables


def coco_files(tree: Tree, folder: Folder, subject: coco.Subject) -> list[str]:
    """In a folder or its annotations/: those that are named as COCO's are, or else those that hold what COCO's do."""
    inner = [path for name, path in folder.folders.items() if name.lower() == "annotations"]
    files = [*folder.files, *(url for path in inner for url in tree.listing(path).files)]
    documents = [url for url in files if url.lower().endswith(".json") and not is_description(url)]
    if named := [url for url in documents if _COCO_NAMES[subject].fullmatch(base_name(url))]:
        return named
    if len(documents) > _MOST_DOCUMENTS:
        stems = {os.path.splitext(url)[0] for url in files if tree.request.is_medium(url)}
        documents = [url for url in documents if os.path.splitext(url)[0] not in stems]
    if len(documents) > _MOST_DOCUMENTS:
        return []
    return [url for url in documents if _subject_of(tree.request, url) == subject]


def _all_coco_files(tree: Tree, folder: Folder) -> list[str]:
    instances = coco_files(tree, folder, coco.Subject.OBJECTS)
    captions = coco_files(tree, folder, coco.Subject.CAPTIONS)
    if instances and captions:
        raise DataError(
            f"{shown(folder.path)} has both objects and captions, whose samples may differ. Pack each into a folder of "
            f"its own: {spelt('layout', 'objects')}, {spelt('layout', 'captions')}."
        )
    return instances or captions


def _subject_of(request: Request, url: str) -> coco.Subject:
    name = "subject", request.storage.stat(url)
    return request.storage.remembered(name, coco.Subject, partial(coco.subject_of, url), slot=("subject", url))


def image_root(request: Request, table: str, first_paths: Sequence[str]) -> str:
    """Where a table's relative paths start: the first of the usual folders in which any of these exists."""
    if request.source.image_root is not None:
        return os.path.abspath(os.path.expanduser(request.source.image_root))
    file_kinds = {request.kinds[name] for name in request.file_fields} or {kinds.FILE}

    def holds_any(folder: str) -> bool:
        return any(paths.exists(folder, path, kind) for path in first_paths[:_FIRST] for kind in file_kinds)

    for folder in _usual_roots(request, table):
        if os.path.isdir(folder) and holds_any(folder):
            return folder
    beside = os.path.dirname(table)
    inner = [os.path.join(beside, name) for name in folders_in(beside)] if first_paths else []
    candidates = list(filter(holds_any, inner))
    if len(candidates) > 1:
        raise DataError(
            f"{table} may describe any of {listed(candidates, 5)}. Name it with {spelt('storage.image_root', ...)}."
        )
    return candidates[0] if candidates else beside


def _usual_roots(request: Request, table: str) -> list[str]:
    """COCO's annotations/captions_train2017.json describes train2017/."""
    beside = os.path.dirname(table)
    stem = os.path.splitext(base_name(table).removesuffix(".gz"))[0]
    last_word = stem.rpartition("_")[2]
    names = [stem, f"{stem}_images", last_word, f"images/{last_word}", "images", ""]
    names += [name for kind in request.kinds.values() if kind.leads for name in kind.names if name.endswith("s")]
    near = [os.path.join(top, name) for top in (beside, os.path.dirname(beside)) for name in names]
    return [beside, *near, os.getcwd()]


def _fitting(tree: Tree, folder: Folder, needed: list[int], *, may_lack_images: bool) -> list[str]:
    """A table that could say otherwise than the folders do, and cannot be read as samples, is refused."""
    request = tree.request
    names = request.names
    fitting = []
    doubtful = []
    for table in _candidates(tree, folder, lists=may_lack_images or bool(request.copies)):
        piece = next(_pieces(request, table), None)
        if piece is None:
            continue
        chosen = names.columns(piece.names)
        needed_columns = [chosen[number] for number in needed]
        names_images = bool(chosen[names.leading[0]]) or may_lack_images
        if names_images and (request.copies or all(needed_columns)):
            fitting.append(table)
            continue
        if request.copies and not any(needed_columns):
            continue
        is_about_samples = any(chosen) or _METADATA.fullmatch(base_name(table))
        if is_about_samples and request.reads(kinds.LABEL):
            doubtful.append((table, piece.names))
    if doubtful and not fitting and folder.folders:
        raise _which_column_error(request, *doubtful[0])
    return fitting


def _which_column_error(request: Request, table: str, columns: Sequence[str]) -> DataError:
    chosen = request.names.columns(columns)
    lacking = [field for field, column in zip(request.names.fields, chosen, strict=True) if not column]
    naming = spelt("storage.modality_name_map", {"COLUMN": lacking[0].spellings[0]})
    return DataError(
        f"{shown(table)} may hold the labels, and has the columns {listed(columns)}. Name the one to read: {naming}. "
        'To take the folders\' names in its place, pass format="folders".'
    )


def _candidates(tree: Tree, folder: Folder, *, lists: bool) -> list[str]:
    """The declared ones, else those in the folder itself. With `lists`, a JSON list of records is a table too."""
    if tree.request.reads(kinds.TEXT) and (captions := coco_files(tree, folder, coco.Subject.CAPTIONS)):
        return captions
    tables = [url for url in folder.files if tree.is_table(url) and not is_description(url)]
    # img2dataset puts a table of URLs beside each folder of images.
    tables = [url for url in tables if not (tree.stem_of(url).isdigit() and tree.stem_of(url) in folder.folders)]
    documents = {url for url in tables if url.lower().endswith((".json", ".json.gz"))}
    are_read = lists and len(documents) <= _MOST_DOCUMENTS
    tables = [url for url in tables if url not in documents or (are_read and is_list(url))]
    metadata = [url for url in tables if _METADATA.fullmatch(base_name(url))]
    if are_splits(folder.folders):
        return [url for url in tables if url in metadata or split_of(tree.stem_of(url))] or tables
    inner = [f"{path}/metadata.{ending}" for path in folder.folders.values() for ending in ("jsonl", "csv", "parquet")]
    return metadata + list(filter(os.path.isfile, inner)) or tables


def _pieces(request: Request, table: str) -> Iterator[Piece]:
    if file := request.storage.stat(table):
        yield from pieces_of(request, file)


def _is_given_alike(request: Request, folder: Folder, table: str, needed: list[int]) -> bool:
    """Whether each row's values are in a file beside its image, or are its class folder's name or number."""
    if are_splits(folder.folders):
        return False
    reading = request.fields, request.source.modality_name_map, request.source.image_root
    files = request.storage.stat(table), files_version(request.storage, [folder.path])
    name = "alike", list(folder.folders), reading, files
    return request.storage.remembered(name, bool, partial(_all_rows_are_alike, request, folder, table, needed))


def _all_rows_are_alike(request: Request, folder: Folder, table: str, needed: list[int]) -> bool:
    numbers = {name: str(number) for number, name in enumerate(folder.folders)}

    def is_alike(image: str, number: int, value: Any) -> bool:
        field = request.names.fields[number]
        for ending in field.spellings:
            with suppress(OSError, ValueError), open(f"{os.path.splitext(image)[0]}.{ending}", "rb") as file:
                return as_text(file.read()) == str(value)
        top, _, rest = os.path.relpath(image, folder.path).partition("/")
        if field.kind != kinds.LABEL or len(numbers) < 2 or not rest or top not in numbers:
            return False
        return str(value) == top or (not top.isdigit() and str(value) == numbers[top])

    root = None
    for piece in _pieces(request, table):
        columns = [as_list(piece.columns.get(name or "", ())) for name in request.names.columns(piece.names)]
        images = columns[request.names.leading[0]]
        if not all(columns) or not all(isinstance(image, str) for image in images):
            return False
        root = root or image_root(request, table, images)
        for row, image in enumerate(images):
            if not all(is_alike(os.path.join(root, image), number, columns[number][row]) for number in needed):
                return False
    return True
