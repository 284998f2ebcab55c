"""From a source's patterns to its shards: which files there are, and of what format."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Generic, TypeVar

from daliload.base.errors import DataError, listed
from daliload.sources.content.extensions import ARCHIVES, TABLE_EXTENSIONS, extension_of, is_hidden, is_image
from daliload.sources.locating import splits
from daliload.sources.locating.found import Folder, Format, Found, Root, Shard
from daliload.sources.locating.inventory import UNREAD
from daliload.sources.locating.layouts import Layouts
from daliload.sources.locating.manifest import read_manifest
from daliload.sources.locating.patterns import as_glob, expand_braces, normalised, split_brackets
from daliload.sources.request import Request
from daliload.sources.storage.storage import DESCRIBED, File
from daliload.sources.storage.urls import base_name, is_remote, is_web, parent, shown

_log = logging.getLogger("daliload")
_Format = TypeVar("_Format", bound=Format)
_TOO_MANY_TO_ASK = 1000  # a web server for each one's size
_NAME_IT = "To read it too, list it in the source."


def discover(request: Request, formats: Sequence[type[_Format]]) -> tuple[type[_Format], Found]:
    return _Discovery(request, formats).run()


def stem_of(url: str) -> str:
    """A shard's name without its extensions. What follows them, as in `.tfrecord-00001`, stays."""
    return re.sub(r"(?i)\.(tar|tgz|gz|tf_?records?|(nd)?jsonl?|[ct]sv|parquet|arrow)(?![a-z])", "", base_name(url))


class _Discovery(Generic[_Format]):
    def __init__(self, request: Request, formats: Sequence[type[_Format]]) -> None:
        self._request, self._source, self._storage = request, request.source, request.storage
        self._formats, self._layouts = formats, Layouts(request, formats)
        self._groups: list[Root] = []  # folder names, and a file in each
        self._claimant: type[_Format] | None = None
        self._found = Found()

    def run(self) -> tuple[type[_Format], Found]:
        found = self._found
        for pattern in self._source.patterns:
            folders, patterns = split_brackets(normalised(pattern))
            for paths in zip(*map(expand_braces, patterns), strict=True):
                (self._add_matches if as_glob(paths[0]) else self._add_one)(folders, list(paths))
        if found.roots and self._groups:
            raise DataError(
                f"{shown(found.roots[0][1][0])} holds no shards, while {shown(self._groups[0][1][0])} is one. "
                "A source is either shards or loose files; combine them with a Mixture."
            )
        if found.roots:
            return next(format for format in self._formats if format.name == "folders"), found
        if self._source.format == "folders":
            raise ValueError('format="folders" needs a folder as the path, not files.')
        found.shards = self._stat()
        self._check_named_files()
        return self._claimant or self._common_format(), found

    def _format_of(self, url: str) -> type[_Format] | None:
        for format in self._formats:
            if any(pattern and pattern.search(base_name(url)) for pattern in (format.file_names, format.named_only)):
                return format
        return None

    def _common_format(self) -> type[_Format]:
        if self._source.format != "auto":
            return next(format for format in self._formats if format.name == self._source.format)
        urls = [shard.files[0].url for shard in self._found.shards]
        for url in (url for url in urls if not self._format_of(url)):
            if command := ARCHIVES.get(extension_of(base_name(url))):
                raise DataError(f"{shown(url)} is an archive that cannot be read in place. Unpack it: {command}")
            if is_image(base_name(url)):
                raise DataError(f"{shown(url)} is an image, not a shard. Name its folder as the source.")
        formats = {(format := self._format_of(url) or self._formats[0]).name: format for url in urls}
        if len(formats) > 1:
            raise DataError(f"The source mixes {listed(sorted(formats))} files. Narrow the pattern, as in '*.tar'.")
        return next(iter(formats.values()))

    def _check_named_files(self) -> None:
        """Files that the source names one by one are all read, whatever its `split`."""
        asked = self._source.split
        if asked and not asked.endswith("?") and not self._found.split:
            groups = splits.by_split([stem_of(shard.files[0].url) for shard in self._found.shards])
            others = [name for name in groups if name not in (asked, splits.UNNAMED)]
            if others and asked != splits.ALL:
                _log.warning("split=%r is not applied: the source names files of %s itself.", asked, listed(others))

    def _add_matches(self, folders: list[str], paths: list[str]) -> None:
        matches = [self._storage.glob(as_glob(path) or path) for path in paths]
        for path, found in zip(paths, matches, strict=True):
            if not found:
                raise DataError(f"{shown(path)} matches no file. Check the path and the pattern.")
        if not folders and not any(map(self._format_of, matches[0])):
            for match in self._of_split_folders(paths[0], matches[0], [f"{match}/" for match in matches[0]]):
                self._add_one([], [match])
            return
        chosen = []
        for path, found in zip(paths, matches, strict=True):
            shards = self._layouts.shards_among(found) or found
            self._leave_files(found, shards)
            shards = self._of_split_folders(path, shards, shards)
            named = any(name != splits.UNNAMED for name in splits.by_split(list(map(stem_of, shards))))
            chosen.append(self._of_split(path, shards, settled=not named or bool(self._found.split)))
        self._pair(folders, paths, chosen)

    def _of_split_folders(self, pattern: str, matches: list[str], paths: list[str]) -> list[str]:
        """The matches of one split, where a wildcard stands for folders such as train/ and val/."""
        start = re.split(r"[*?\[]", pattern)[0].rfind("/") + 1
        keys = {path[start:]: match for path, match in zip(paths, matches, strict=True)}
        groups = splits.splits_in_keys(keys, self._source.classes or (), stems=False)
        if not groups:
            return matches
        chosen = self._choose(groups, pattern)
        for key in keys.keys() - chosen:
            self._found.left_out.add(shown(keys[key]), "another split", data=False, folder=key.endswith("/"))
        return [match for key, match in keys.items() if key in chosen]

    def _add_one(self, folders: list[str], paths: list[str]) -> None:
        looks_like_file = is_remote(paths[0]) and self._format_of(paths[0])
        if is_web(paths[0]) and not looks_like_file and self._add_web_folder(folders, paths):
            return
        if looks_like_file or not any(self._layouts.listing(paths[0])[1:]):
            self._groups.append((folders, paths))
        else:
            self._add_folder(folders, paths, settled=False)

    def _add_web_folder(self, folders: list[str], paths: list[str]) -> bool:
        """A web server has no listing, but a manifest names the shards."""
        manifest = read_manifest(self._storage, paths[0])
        for shard in manifest.shards if manifest else ():
            self._groups.append((folders, [f"{path.rstrip('/')}/{shard.name}" for path in paths]))
            if manifest and len(manifest.shards) > _TOO_MANY_TO_ASK:
                self._storage.expect(File(self._groups[-1][1][0], shard.bytes, DESCRIBED + manifest.job))
        return bool(manifest)

    def _add_folder(self, folders: list[str], paths: list[str], *, settled: bool) -> None:
        """`settled` says that the split has been chosen, by a folder above."""
        layouts, asked = self._layouts, self._source.split
        folder = layouts.listing(paths[0])
        shards = layouts.shards_in(folder)

        def descend(names: Collection[str], *, settled: bool) -> None:
            for name in names:
                self._add_folder(folders, [f"{path.rstrip('/')}/{name}" for path in paths], settled=settled)

        if not folders and self._add_claimed(folder, settled=settled):
            return
        if not settled and (asked or not shards) and (names := self._split_folders(folder, bool(shards))):
            self._leave_rest(folder, names, "outside the split", is_split=True)
            descend(names, settled=True)
            return
        if asked and not settled and splits.is_plain_split(own := base_name(folder.path)):
            settled = splits.is_same(asked, own)
            self._found.split = own if settled else None
        if shards:
            self._add_shards(folders, [layouts.listing(path) for path in paths], settled=settled)
        elif not folders and (wanted := layouts.modalities_among(folder)):
            self._leave_rest(folder, wanted, UNREAD)
            self._add_folder(wanted, [folder.folders[name] for name in wanted], settled=settled)
        elif len(folder.folders) == 1 and layouts.leads_to_shards(next(iter(folder.folders.values()))):
            # TensorFlow Datasets' NAME/CONFIG/VERSION, and the Hub's data/.
            self._leave_rest(folder, folder.folders, UNREAD)
            descend(folder.folders, settled=settled)
        elif folder.folders and layouts.leads_to_shards(next(iter(folder.folders.values()))):
            reads = listed(field.spellings[0] for field in self._request.names.fields) or "any field"
            raise DataError(
                f"{shown(folder.path)} has the folders {listed(folder.folders)}, and "
                + (f"no split {asked!r}." if asked and not settled else f"the recipe reads {reads}.")
                + " Name the one to read, or list per-modality folders in brackets."
            )
        elif is_remote(folder.path):
            raise DataError(f"{shown(folder.path)} holds no shards. Write remote data as shards, with `daliload pack`.")
        else:
            self._found.roots.append((folders, paths))

    def _add_claimed(self, folder: Folder, *, settled: bool) -> bool:
        """Whether the folder has an index of some format's own."""
        for format in self._formats:
            if format in self._layouts.formats and (claimed := format.claim(self._request, folder)):
                self._claimant = format
                self._groups += [([], [url]) for url in self._of_split(folder.path, claimed, settled=settled)]
                if format.accounts_for_folder:
                    self._found.described.append(folder.path)
                else:
                    self._leave_rest(folder, (), "not in the folder's own index", claimed)
                return True
        return False

    def _split_folders(self, folder: Folder, has_shards: bool) -> list[str]:
        """The names of the folders to go on in, if any."""
        asked, groups = (self._source.split or "").removesuffix("?"), self._layouts.splits_among(folder)
        is_class = not groups and splits.is_same(asked, base_name(folder.path)) and len(folder.folders) > 1
        if asked in folder.folders and not is_class:
            self._found.split = asked
            self._found.other_splits = [name for name in folder.folders if name != asked and splits.split_of(name)]
            return [asked]
        if not groups or has_shards:
            return []
        if not asked and len(groups) > 1:
            raise splits.several_splits(shown(folder.path), groups)
        return sorted(self._choose(groups, folder.path))

    def _add_shards(self, folders: list[str], listings: list[Folder], *, settled: bool) -> None:
        chosen, self._found.whole_folders = [], True
        for listing in listings:
            shards = self._layouts.shards_among(listing.files)
            self._leave_rest(listing, (), "beside the shards", shards)
            chosen.append(self._of_split(listing.path, shards, settled=settled))
        self._pair(folders, [listing.path for listing in listings], chosen)

    def _choose(self, groups: Mapping[str, Sequence[str]], where: str, *, settled: bool = False) -> set[str]:
        split, chosen = splits.choose(groups, None if settled else self._source.split, shown(where))
        self._found.split, names = self._found.split or split, set(chosen)
        self._found.other_splits += [name for name, own in groups.items() if names.isdisjoint(own)]
        return names

    def _of_split(self, where: str, files: list[str], *, settled: bool) -> list[str]:
        """The files of one split, where several lie side by side as TensorFlow Datasets and GLUE have them."""
        stems = {url: stem_of(url) for url in files}
        groups = splits.by_split(dict.fromkeys(stems.values()))
        chosen = self._choose(groups, where, settled=settled)
        doubtful = {
            stem
            for name, own in groups.items()
            if name == splits.UNNAMED or splits.is_same(name, self._found.split or "")
            for stem in own
        }
        for url, stem in stems.items():
            if stem not in chosen:
                self._found.other_shards.append(url)
                self._found.left_out.add(shown(url), "another split", _NAME_IT, data=stem in doubtful)
        files = [url for url in files if stems[url] in chosen]
        for twin in (twin for twin, count in Counter((parent(url), stems[url]) for url in files).items() if count > 1):
            twins = [shown(url) for url in files if (parent(url), stems[url]) == twin]
            raise DataError(f"{listed(twins)} may be the same data twice. Narrow the pattern, or list both as source.")
        return files

    def _leave_files(self, files: Sequence[str], shards: Sequence[str]) -> None:
        stems, used = set(map(stem_of, shards)), set(shards)
        tables = any(extension_of(url).removesuffix(".gz") in TABLE_EXTENSIONS for url in shards[:1])
        for url in (url for url in files if url not in used):
            if stem_of(url) in stems and extension_of(url) in ("parquet", "json") and not tables:
                self._found.left_out.add(shown(url), "describes a shard", data=False)
            else:
                note = extension_of(url) in ("json", "txt") and not tables
                self._found.left_out.add_stray(shown(url), "no shard of this source", _NAME_IT, data=not note)

    def _leave_rest(
        self, folder: Folder, entered: Collection[str], cause: str, shards: Sequence[str] = (), is_split: bool = False
    ) -> None:
        """Account for what a folder holds beside those `entered` and its `shards`."""
        layouts, (files, folders) = self._layouts, self._layouts.entries(folder.path)
        self._leave_files(files, shards)
        for path in (path for path in folders if base_name(path) not in entered):
            name = base_name(path)
            if is_hidden(name):
                self._found.left_out.add(shown(path), "hidden", data=False, folder=True)
            elif is_split and (splits.split_of(name) or name in self._found.other_splits):
                self._found.left_out.add(shown(path), "another split", data=False, folder=True)
            else:
                modality = cause == UNREAD and (layouts.is_a_map(name) or not layouts.glimpse(path).images)
                data = not modality and layouts.holds_data(path)
                self._found.left_out.add(shown(path), cause, _NAME_IT, data=data, folder=True)

    def _pair(self, folders: list[str], paths: list[str], found: list[list[str]]) -> None:
        """Match the files of per-modality folders by name. One that a folder lacks is reported as missing."""
        if len(paths) == 1:
            self._groups += [(folders, [url]) for url in found[0]]
            return
        # The paths differ in the folder's name alone; a glob's own part begins after that folder.
        depth = next(
            i for i, pieces in enumerate(zip(*(path.split("/") for path in paths), strict=True)) if len(set(pieces)) > 1
        )
        tails = {(tuple(url.split("/")[:depth]), tuple(url.split("/")[depth + 1 :])) for urls in found for url in urls}
        for before, after in sorted(tails):
            self._groups.append((folders, ["/".join([*before, path.split("/")[depth], *after]) for path in paths]))

    def _stat(self) -> list[Shard]:
        urls = [url for _, group in self._groups for url in group]
        files = dict(zip(urls, self._storage.stat_all(urls), strict=True))
        missing = [shown(url) for url, file in files.items() if file is None]
        shards = [
            Shard(tuple(present), tuple(folders))
            for folders, group in self._groups
            if len(present := [file for url in group if (file := files[url])]) == len(group)
        ]
        if len(missing) == len(files):
            raise DataError(
                f"The source matches no file: {listed(missing, 3)} not found in {parent(missing[0])}. Check the path."
            )
        if missing and not (self._source.skip_missing and shards):
            raise DataError(
                f"{len(missing)} of {len(files)} shards are missing: {listed(missing, 200)}. "
                "Fix the pattern, or go on without them with Source(..., skip_missing=True)."
            )
        if missing:
            _log.warning("Going on without %d missing shards: %s", len(missing), listed(missing))
        return shards
