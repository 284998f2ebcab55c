"""From a source to its `Layout`. A setting decides; then what the data declares; then a name; else it is refused."""

from collections.abc import Sequence
from dataclasses import replace

from daliload.base.errors import DataError
from daliload.base.identity import digest
from daliload.sources.layout import SETTINGS, Described, Layout, Root
from daliload.sources.locating import splits
from daliload.sources.locating.beside import splits_beside
from daliload.sources.locating.declared import Manifest
from daliload.sources.locating.descent import Descent
from daliload.sources.locating.findings import Chosen, Findings
from daliload.sources.locating.patterns import expand_braces, normalised, split_brackets
from daliload.sources.locating.shards import format_among, found_shards, loose_shard
from daliload.sources.locating.tree import Tree
from daliload.sources.storage.urls import parent, shown


def locate(tree: Tree) -> Layout:
    """All that can be said without reading a shard. A split that is asked for and not found is left to the rows."""
    source = tree.request.source
    recognised = (format.recognise(tree) for format in tree.formats)
    layout = next(filter(None, recognised), None) or _search(tree)
    layout = next(filter(None, (format.specialise(layout, tree) for format in tree.formats)), layout)
    if not source.is_object and len(layout.splits) < 2:
        layout = _with_splits_beside(layout, tree)
    unfit = [name for name in SETTINGS if getattr(source, name) and name not in layout.reader.settings]
    if tree.asked and source.is_object:
        unfit.append("format")
    if unfit:
        raise ValueError(f"{unfit[0]} cannot act on {layout.source}, whose format is {layout.format!r}. Leave it out.")
    return layout


def _search(tree: Tree) -> Layout:
    findings = Findings(tree)
    descent = Descent(findings)
    places = _places(findings.source.patterns)
    chosen = _of_the_split(findings, [place.paths[0] for place in places])
    for place in places:
        if place.paths[0] in chosen.paths:
            descent.add(place, chosen.settled)
    _check(findings)
    layout = _of_loose_files(findings) if findings.roots else _of_shards(findings)
    return replace(layout, splits={name: tuple(paths) for name, paths in findings.splits.items()})


def _with_splits_beside(layout: Layout, tree: Tree) -> Layout:
    beside = splits_beside(tree)
    if not beside.paths:
        return layout
    others = {name: tuple(paths) for name, paths in beside.paths.items()}
    return replace(layout, split=beside.split or layout.split, splits=others, beside=True)


def _places(patterns: Sequence[str]) -> list[Root]:
    places = []
    for pattern in patterns:
        modalities, of_each = split_brackets(normalised(pattern))
        places += [Root(tuple(modalities), paths) for paths in zip(*map(expand_braces, of_each), strict=True)]
    return places


def _of_the_split(findings: Findings, paths: Sequence[str]) -> Chosen:
    """What the source names is all read, unless a split is asked for."""
    if not findings.source.split:
        return Chosen(False, set(paths))
    groups = findings.named_by_split(paths)
    if len(groups) > 1:
        return findings.choose(groups, "The source")
    # The paths' own name spells one split at most. If that is not the one asked for, it may well lie inside.
    split, chosen = splits.choose(groups, splits.asked_of(findings.source.split), "")
    if split != splits.ALL:
        findings.split = split
    return Chosen(findings.split is not None, chosen)


def _check(findings: Findings) -> None:
    first = shown((findings.roots or findings.shards)[0].paths[0])
    if findings.roots and findings.shards:
        raise DataError(
            f"{first} holds no shards, while {shown(findings.shards[0].paths[0])} is one. "
            "A source is either shards or loose files; combine them with a Mixture."
        )
    asked = findings.source.split
    if asked and splits.is_demanded(asked) and findings.split and findings.unsplit:
        raise splits.no_split(shown(findings.unsplit[0]), asked, "Leave it out of the source.")
    if findings.config:
        raise DataError(f"{first} has no config {findings.config!r}, in a card or as a folder. Leave it out.")


def _of_loose_files(findings: Findings) -> Layout:
    return Layout(
        shown(findings.roots[0].paths[0]),
        next(format for format in findings.tree.formats if format.is_loose),
        findings.split,
        left_out=tuple(findings.left_out),
        shards=(loose_shard(findings.request, findings.roots, findings.only),),
        roots=tuple(findings.roots),
        only=frozenset(findings.only),
    )


def _of_shards(findings: Findings) -> Layout:
    shards = found_shards(findings)
    first = findings.shards[0].paths[0]
    manifests = _manifests(findings, {parent(place.paths[0]) for place in findings.shards})
    are_lists = bool(findings.request.labelling.several)
    declaring = [manifest for manifest in manifests if manifest and not (manifest.found and are_lists)]
    classes = {tuple(manifest.classes) for manifest in declaring if manifest.classes}
    if len(classes) > 1:
        raise DataError(f"The manifests of {shown(first)} and others have different classes. Use a Mixture.")
    orders = sorted(manifest.order for manifest in manifests if manifest)
    return Layout(
        shown(parent(first) if len(shards) > 1 else first),
        _declared_format(findings) or format_among(findings.tree, [place.paths[0] for place in findings.shards]),
        findings.split,
        classes=next(iter(classes), ()),
        left_out=tuple(findings.left_out),
        shards=shards,
        described=tuple(findings.described),
        order=digest(orders)[:8] if orders and all(orders) else "",
    )


def _manifests(findings: Findings, folders: set[str]) -> list[Manifest | None]:
    """Of those folders in which a file lists the shards. None where that is not our manifest."""
    return [listing.manifest for listing in map(findings.listing_of, folders) if listing]


def _declared_format(findings: Findings) -> type[Described] | None:
    """The one that a manifest declares for a file of every shard."""
    tree = findings.tree
    folders = {frozenset(map(parent, place.paths)) for place in findings.shards}
    manifests = [list(filter(None, _manifests(findings, set(of_shard)))) for of_shard in folders]
    for format in tree.formats:
        is_allowed = tree.asked is None or findings.source.format == format.name
        if is_allowed and all(any(map(format.is_declared_by, of_shard)) for of_shard in manifests):
            return format
    return None
