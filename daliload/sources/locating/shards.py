"""From the files that have been found to shards: their format, their versions, and what is declared of each."""

from collections.abc import Collection, Sequence

from daliload.base.errors import DataError, listed, spelt
from daliload.base.identity import digest
from daliload.sources import kinds
from daliload.sources.content.extensions import ARCHIVES, extension_of
from daliload.sources.layout import Described, Root, Shard
from daliload.sources.locating import declared
from daliload.sources.locating.findings import Findings
from daliload.sources.locating.tree import Tree
from daliload.sources.locating.walk import files_version, folder_times
from daliload.sources.request import Request
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import base_name, has_no_folder, parent, shown


def format_among(tree: Tree, urls: Sequence[str]) -> type[Described]:
    """The one format of these shards. A file whose name says nothing, such as a command's output, is a tar."""
    if tree.asked and tree.asked.is_loose:
        raise ValueError(f'format="{tree.asked.name}" needs a folder as the path, not files.')
    if tree.asked:
        return tree.asked
    examples = {tree.format_of(url): url for url in urls}
    if unknown := examples.pop(None, None):
        if command := ARCHIVES.get(extension_of(base_name(unknown))):
            raise DataError(f"{shown(unknown)} is an archive that cannot be read in place. Unpack it: {command}")
        takers = [format for format in tree.formats if format.takes_unknown(tree.request, unknown)]
        examples[takers[0] if takers else next(format for format in tree.formats if format.is_archive)] = unknown
    formats = list(filter(None, examples))
    if len(formats) > 1:
        names = sorted(format.name for format in formats)
        raise DataError(f"The source mixes {listed(names)} files. Narrow the pattern, as in '*.tar'.")
    return formats[0]


def loose_shard(request: Request, trees: list[Root], only: Collection[str]) -> Shard:
    """Loose files are one shard, which changes with any of their folders."""
    roots = [path for root in trees for path in root.paths]
    edits = None
    # An index holds the names of labels and renamed keys of JSON files, and a filter what it has read in those.
    has_classes = request.reads(kinds.LABEL) or request.reads(kinds.OBJECTS)
    if has_classes or request.source.where or request.source.modality_name_map:
        edits = files_version(request.storage, roots)
    subset = request.source.max_samples, request.source.subset
    version = digest(trees, sorted(only), subset, folder_times(request.storage, roots), edits)
    return Shard((File(trees[0].paths[0], None, version),))


def found_shards(findings: Findings) -> tuple[Shard, ...]:
    urls = [url for place in findings.shards for url in place.paths]
    files = dict(zip(urls, findings.request.storage.stat_all(urls), strict=True))
    missing = [shown(url) for url, file in files.items() if file is None]
    if len(missing) == len(files):
        raise DataError(
            f"The source matches no file: {listed(missing, 3)} not found in {parent(missing[0])}. Check the path."
        )
    shards = []
    for place in findings.shards:
        present = tuple(file for url in place.paths if (file := files[url]))
        if len(present) == len(place.paths):
            shards.append(_shard(findings, present, place.folders))
    lacking = [*missing, *findings.absent]
    if lacking and not (findings.source.skip_missing and shards):
        count = f"{len(missing)} of {len(files)} shards" if missing else "Shards that the folder should have"
        raise DataError(
            f"{count} are missing: {listed(lacking, 200)}. Restore them or fix the pattern, or "
            f"go on without them with {spelt('storage.skip_missing', True)}."
        )
    for name in lacking:
        findings.left_out.add(name, "missing, which skip_missing allows")
    return tuple(shards)


def _shard(findings: Findings, files: tuple[File, ...], folders: tuple[str, ...]) -> Shard:
    counts = []
    changed = ""
    for file in files:
        listing = None if has_no_folder(file.url) else findings.listing_of(parent(file.url))
        count, size = listing.shards.get(base_name(file.url), (None, None)) if listing else (None, None)
        counts.append(count)
        if size is not None and file.size not in (size, None):
            changed = (
                f"{shown(file.url)} has {file.size:,} bytes, and its manifest says {size:,} bytes and {count:,} "
                f"samples (if it was changed on purpose, delete {declared.MANIFEST})"
            )
    return Shard(files, folders, findings.source.samples_per_shard or counts[0], changed)
