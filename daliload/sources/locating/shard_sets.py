"""Takes the shards of a folder or a pattern: those of one split, and with one file for each modality."""

import re
from collections import defaultdict
from collections.abc import Sequence

from daliload.base.errors import DataError, listed
from daliload.sources.content.extensions import extension_of, is_hidden
from daliload.sources.layout import Root
from daliload.sources.locating import declared, splits
from daliload.sources.locating.findings import Chosen, Findings
from daliload.sources.locating.patterns import as_glob
from daliload.sources.locating.tree import Folder
from daliload.sources.storage.urls import base_name, parent, shown

_NEARLY_A_SHARD = re.compile(r"\.(tar|tf_?record)[^/]{0,12}$")  # such as 1.tar.bz2 and 1.tar.partial
_INDEXES = (".idx", ".index", ".json")


def add_shards(findings: Findings, place: Root, files: Sequence[Sequence[str]], settled: bool) -> None:
    """`files` has those of each modality. One that a modality lacks is later reported as missing."""
    groups = _declared_splits(findings, place.paths[0], files[0]) or findings.by_split(files[0])
    if settled and len(groups) == 1:
        chosen = Chosen(True, set(files[0]))
    else:
        chosen = findings.choose(groups, place.paths[0])
    findings.note_split(place.paths[0], settled or chosen.settled)
    _refuse_copies(findings, [url for url in files[0] if url in chosen.paths])
    others = set(files[0]).difference(chosen.paths)
    each_shard = _across_modalities(place, files) if len(place.paths) > 1 else [(url,) for url in files[0]]
    findings.shards += [Root(place.folders, paths) for paths in each_shard if paths[0] not in others]


def add_folder_of_shards(findings: Findings, place: Root, settled: bool) -> None:
    """All of a folder is asked for, so nothing that it should hold may be missing, and no data be left in it."""
    folders = list(map(findings.tree.listing, place.paths))
    files = [findings.tree.shards_among(folder.files) for folder in folders]
    for folder, shards in zip(folders, files, strict=True):
        findings.leave_rest(folder, (), "beside the shards", shards)
        _refuse_strays(findings, folder, shards)
    before = len(findings.shards)
    add_shards(findings, place, files, settled)
    taken = [shard.paths[0] for shard in findings.shards[before:]]
    findings.absent += declared.absent_from_series(taken)
    if listing := findings.listing_of(folders[0].path):
        present = set(map(_file_name, files[0]))
        due = _listed_with(listing, set(map(_file_name, taken)))
        findings.absent += [f"{shown(folders[0].path)}/{name}" for name in due if name not in present]


def _declared_splits(findings: Findings, folder: str, urls: Sequence[str]) -> dict[str, list[str]]:
    listing = None if as_glob(folder) else findings.listing_of(folder)
    if not listing:
        return {}
    split_of = {name: split for split, names in listing.splits.items() for name in names}
    if not all(base_name(url) in split_of for url in urls):
        return {}
    groups = defaultdict(list)
    for url in urls:
        groups[split_of[base_name(url)]].append(url)
    return groups


def _listed_with(listing: declared.Listed, taken: set[str]) -> list[str]:
    """The names of all shards of the splits that are read."""
    due = [name for names in listing.splits.values() if taken.intersection(names) for name in names]
    return due or list(listing.shards)


def _refuse_copies(findings: Findings, urls: Sequence[str]) -> None:
    """0.tar beside 0.tar.gz, or train.csv beside train.tsv."""
    namesakes = defaultdict(list)
    for url in urls:
        namesakes[parent(url), findings.tree.stem_of(url)].append(shown(url))
    for copies in namesakes.values():
        if len(copies) > 1:
            raise DataError(f"{listed(copies)} may be the same data twice. Narrow the pattern, or list both as source.")


def _across_modalities(place: Root, files: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    """For each shard that any modality has, its path in each."""
    # The paths differ in the folder's name alone. A glob's own part begins after that folder.
    levels = zip(*(path.split("/") for path in place.paths), strict=True)
    depth, modalities = next((depth, names) for depth, names in enumerate(levels) if len(set(names)) > 1)
    pieces = [tuple(url.split("/")) for urls in files for url in urls]
    around = {(names[:depth], names[depth + 1 :]) for names in pieces}
    return [tuple("/".join([*before, name, *after]) for name in modalities) for before, after in sorted(around)]


def _refuse_strays(findings: Findings, folder: Folder, shards: Sequence[str]) -> None:
    used = set(shards)
    strays = [url for url in folder.files if url not in used and _NEARLY_A_SHARD.search(url)]
    strays += [path for path in folder.folders.values() if _is_rival(findings, path, shards)]
    listing = findings.listing_of(folder.path)
    if listing and listing.manifest:
        strays += [url for url in shards if _file_name(url) not in listing.shards]
    strays = [url for url in strays if not is_hidden(url) and not url.endswith(_INDEXES)]
    if strays:
        raise DataError(
            f"{shown(folder.path)} holds shards, and also {listed(map(base_name, strays), 3)}, which may be "
            f"samples too. Name those to read, as in {shown(folder.path)}/*.{extension_of(shards[0])}, or "
            'pass format="folders" for loose files.'
        )


def _is_rival(findings: Findings, path: str, shards: Sequence[str]) -> bool:
    """Whether a folder beside shards holds more of their kind, or images that they may be an archive of."""
    tree = findings.tree
    if not shards:
        return False
    if findings.source.split:
        is_another_split = splits.split_of(base_name(path)) is not None
        # Beside train.tsv and dev.tsv, a folder such as original/ is part of neither.
        groups = findings.by_split(shards)
        if is_another_split or (len(groups) > 1 and splits.UNNAMED not in groups and tree.is_table(shards[0])):
            return False
    files = tree.first_data(path).files
    format = tree.format_of(shards[0])
    if not files:
        return False
    if findings.request.is_medium(files[0]):
        return bool(format and format.is_archive)
    return tree.format_of(files[0]) is format


def _file_name(url: str) -> str:
    return url.rpartition("/")[2]
