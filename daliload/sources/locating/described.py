"""Tables that describe a folder's images: Hugging Face's imagefolder, COCO's captions, and their like."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from daliload.base.errors import DataError, listed, spelt
from daliload.sources.content.extensions import is_description
from daliload.sources.content.members import spellings
from daliload.sources.content.values import as_text
from daliload.sources.locating.splits import are_splits, split_of
from daliload.sources.locating.tree import Folder, format_of, stem_of
from daliload.sources.locating.walk import files_version, folders_in
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, is_remote, shown
from daliload.sources.tables.json_rows import is_list
from daliload.sources.tables.pieces import Piece, as_list
from daliload.sources.tables.reading import pieces_of

_METADATA = re.compile(r"metadata\.(jsonl|csv|parquet)", re.IGNORECASE)
_COCO = re.compile(r"captions_.*\.json")
_INSTANCES = re.compile(r"instances.*\.json|.*\.coco\.json")
_FIRST = 16  # paths, by which a table's folder of images is found


def tables_of(request: Request, folder: Folder) -> list[str]:
    """Those that have all that the recipe needs, unless the files and folders give just the same.

    A table that could say otherwise than the folders do, and cannot be read as samples, is refused.
    """
    names, images = request.names, request.names.with_role("image")
    needed = [number for number, field in enumerate(names.fields) if field.required and number not in images]
    optional = bool(images) and not names.fields[images[0]].required
    if is_remote(folder.path) or not images or not needed or request.source.format not in ("auto", "table"):
        return []
    if names.with_role("objects") and (instances := instances_in(request, folder)):
        return instances  # They are too large to look into at every start.
    found, doubtful = [], []
    for table in _candidates(request, folder, lists=optional):
        piece = next(_pieces(request, table), None)
        chosen = names.columns(piece.names if piece else ())
        if all(chosen[number] for number in needed) and (chosen[images[0]] or optional):
            found.append(table)
        elif piece and names.with_role("label") and (any(chosen) or _METADATA.fullmatch(base_name(table))):
            doubtful.append((table, piece.names, chosen))
    if doubtful and not found and folder.folders:
        table, columns, chosen = doubtful[0]
        lacking = next(field.spellings[0] for field, own in zip(names.fields, chosen, strict=True) if not own)
        raise DataError(
            f"{shown(table)} may hold the labels, and has the columns {listed(columns)}. Name the one to read: "
            f"{spelt('storage.modality_name_map', {'COLUMN': lacking})}. To take the folders' names in its place, pass "
            'format="folders".'
        )
    if optional or request.source.format == "table":
        return found
    return [] if all(_is_given_alike(request, folder, table, needed) for table in found) else found


def instances_in(request: Request, folder: Folder) -> list[str]:
    """COCO's files of objects."""
    inner = request.storage.entries(folder.folders["annotations"])[0] if "annotations" in folder.folders else []
    return [url for url in (*folder.files, *inner) if _INSTANCES.fullmatch(base_name(url))]


def image_root(request: Request, table: str, paths: Sequence[str]) -> str:
    """Where a table's relative paths start: the first of the usual folders in which any of these exists."""
    if request.source.image_root is not None:
        return os.path.abspath(os.path.expanduser(request.source.image_root))
    own, stem = os.path.dirname(table), stem_of(table)
    # COCO's annotations/captions_train2017.json describes train2017/.
    inner = (
        stem,
        f"{stem}_images",
        last := stem.rpartition("_")[2],
        f"images/{last}",
        "images",
        "",
        *["videos"] * bool(request.videos),
    )
    usual = [own, *(os.path.join(top, name) for top in (own, os.path.dirname(own)) for name in inner), os.getcwd()]

    def holds_any(folder: str) -> bool:
        exists, videos = os.path.exists if request.videos else os.path.isfile, bool(request.videos)
        return any(exists(os.path.join(folder, form)) for path in paths[:_FIRST] for form in spellings(path, videos))

    if found := next(filter(holds_any, filter(os.path.isdir, usual)), None):
        return found
    others = list(filter(holds_any, (os.path.join(own, name) for name in folders_in(own)))) if paths else []
    if len(others) > 1:
        raise DataError(
            f"{table} may describe any of {listed(others, 5)}. Name it with {spelt('storage.image_root', ...)}."
        )
    return others[0] if others else own


def _candidates(request: Request, folder: Folder, *, lists: bool) -> list[str]:
    """The declared ones, else those in the folder itself. With `lists`, a JSON list of records is a table too."""
    if "annotations" in folder.folders:
        annotations = request.storage.entries(folder.folders["annotations"])[0]
        if captions := [url for url in annotations if _COCO.fullmatch(base_name(url))]:
            return captions
    tables = [url for url in folder.files if format_of(url) == "table" and not is_description(url)]
    # img2dataset puts a table of URLs beside each folder of images.
    tables = [url for url in tables if stem_of(url) not in folder.folders or not stem_of(url).isdigit()]
    documents = {url for url in tables if url.lower().endswith((".json", ".json.gz"))}
    tables = [url for url in tables if url not in documents or (lists and len(documents) <= _FIRST and is_list(url))]
    if are_splits(folder.folders):
        return [url for url in tables if split_of(stem_of(url)) or _METADATA.fullmatch(base_name(url))] or tables
    inner = [f"{path}/metadata.{ending}" for path in folder.folders.values() for ending in ("jsonl", "csv", "parquet")]
    declared = [url for url in tables if _METADATA.fullmatch(base_name(url))] + list(filter(os.path.isfile, inner))
    return declared or tables


def _pieces(request: Request, table: str) -> Iterator[Piece]:
    if file := request.storage.stat(table):
        yield from pieces_of(request, file)


def _is_given_alike(request: Request, folder: Folder, table: str, needed: list[int]) -> bool:
    """Whether each row's values are in a file beside its image, or are its class folder's name or number."""
    numbers = {name: str(number) for number, name in enumerate(folder.folders)}

    def alike(path: str, number: int, value: Any) -> bool:
        field, (top, _, rest) = request.names.fields[number], os.path.relpath(path, folder.path).partition("/")
        for ending in field.spellings:
            with suppress(OSError, ValueError), open(f"{os.path.splitext(path)[0]}.{ending}", "rb") as file:
                return as_text(file.read()) == str(value)
        in_class = field.role == "label" and len(numbers) > 1 and bool(rest) and top in numbers
        return in_class and str(value) in (top, top if top.isdigit() else numbers[top])

    def all_alike() -> bool:
        root = None
        for piece in _pieces(request, table):
            columns = [as_list(piece.columns.get(name or "", ())) for name in request.names.columns(piece.names)]
            paths = columns[request.names.with_role("image")[0]]
            if not all(isinstance(path, str) for path in paths) or not all(columns):
                return False
            root = root or image_root(request, table, paths)
            rows = ((os.path.join(root, path), n, columns[n][row]) for row, path in enumerate(paths) for n in needed)
            if not all(alike(*row) for row in rows):
                return False
        return True

    reading = request.fields, request.source.modality_name_map, request.source.image_root
    name = "alike", request.storage.stat(table), numbers, reading, files_version(request.storage, [folder.path])
    return not are_splits(numbers) and request.storage.remembered(name, bool, all_alike)
