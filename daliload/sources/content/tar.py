"""List the members of a tar by reading its headers alone. Several times as fast as `tarfile`."""

import os
import posixpath
import zlib

import msgspec

_BLOCK = 512
_RECORD = 20 * _BLOCK
_LONGEST_EXTENSION = 1 << 24
_REGULAR = b"0\x007"
_HARD_LINK, _SYMBOLIC_LINK, _SPARSE = b"1", b"2", b"S"
_EXTENSIONS = b"xXgLK"  # PAX's and GNU's headers, which describe the next member
_WITHOUT_CONTENT = b"123456"  # links, devices, folders and pipes


class Listing(msgspec.Struct):
    """Files in stored order. Names are bytes, since they need not be UTF-8. Links point to their target's bytes."""

    members: list[tuple[bytes, int, int]] = []  # name, offset, size
    damage: str = ""  # why the listing ends early
    cut_member: bytes = b""  # the member in which the file ends
    dead_links: list[bytes] = []


class NotTarError(ValueError):
    pass


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's base-256 form, for members of 8 GiB and more
        return int.from_bytes(field[1:], "big")
    number = int(field.split(b"\0", 1)[0].strip() or b"0", 8)
    if number < 0:
        raise ValueError("negative number")
    return number


def _check(header: bytes) -> None:
    # Adler-32 holds 1 + the sum of the bytes modulo 65521, which half a header cannot reach.
    total = (zlib.adler32(header[:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF) - 2
    total += 8 * 32 - sum(header[148:156])
    stored = _number(header[148:156])
    if stored != total and stored != total - 256 * sum(byte > 127 for byte in header):  # old tars sum signed bytes
        raise ValueError("wrong checksum")


def _pax_records(content: bytes) -> dict[bytes, bytes]:
    records = {}
    at = 0
    while at < len(content) and content[at]:
        space = content.index(b" ", at)
        end = at + int(content[at:space])
        if end <= space:
            raise ValueError("empty record")
        name, _, records[name] = content[space + 1 : end - 1].partition(b"=")
        at = end
    return records


def list_tar(path: str) -> Listing:
    with open(path, "rb", buffering=0) as file:
        return _Walk(file.fileno()).listing()


class _Walk:
    """Goes from header to header. Each step returns where the next begins, or None where the listing has to end."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._length = os.fstat(descriptor).st_size
        self._listing = Listing()
        self._links: list[tuple[int, bytes]] = []  # each one's number among the members, and its target
        self._extended: dict[bytes, bytes] = {}  # what extension headers say of the next member
        self._begun = 0  # where this tar begins, of several that `cat` has joined

    def listing(self) -> Listing:
        listing = self._listing
        at: int | None = 0
        has_ended = True
        while at is not None and at < self._length:
            header = os.pread(self._descriptor, _BLOCK, at)
            has_ended = not header.strip(b"\0")
            at = self._zeros(at) if has_ended else self._entry(header, at)
        if not has_ended and not listing.damage:
            listing.damage = f"it is cut off at byte {self._length}, without a tar's end blocks"
        if self._links:
            followed = _follow(listing.members, self._links)
            listing.members = [member for member in followed if member[1] >= 0]
            listing.dead_links = [name for name, offset, _ in followed if offset < 0]
        return listing

    def _zeros(self, start: int) -> int:
        """A tar's end, after which another may follow; or a hole, as an unfinished download leaves one."""
        listing = self._listing
        end = _after_zeros(self._descriptor, start, self._length)
        is_an_end = _is_padding(start - self._begun, end - self._begun, end == self._length)
        self._begun = end
        if is_an_end or listing.damage:
            return end
        listing.damage = f"it has {end - start:,} zeros where members should be, from byte {start:,}"
        if listing.members:
            name, offset, size = listing.members[-1]
            if os.pread(self._descriptor, 1, offset + size - 1) == b"\0":  # The hole may begin within it.
                listing.cut_member = name
        return end

    def _entry(self, header: bytes, at: int) -> int | None:
        kind = header[156:157]
        start = at + _BLOCK
        try:
            size = self._size(header, kind, start)
        except ValueError:
            if at == 0:
                raise NotTarError from None
            fault = "is cut off" if len(header) < _BLOCK else "has a damaged header"
            self._listing.damage = f"it {fault} at byte {at}"
            return None
        name = self._extended.get(b"path") or _name(header)
        if start + size > self._length:
            self._listing.damage = f"it is cut off at byte {self._length}"
            self._listing.cut_member = name if kind in _REGULAR else b""
            return None
        if kind == _SPARSE or (self._extended and kind not in _EXTENSIONS and self._is_sparse()):
            self._listing.damage = f"it has a sparse member at byte {at} (make it without tar's --sparse)"
            return None
        if kind not in _EXTENSIONS:
            self._add(header, kind, name, start, size)
        return start + size + -size % _BLOCK

    def _size(self, header: bytes, kind: bytes, start: int) -> int:
        """Of what follows a header. An extension header's is read here. Raises ValueError for a damaged one."""
        if len(header) < _BLOCK:
            raise ValueError("short header")
        _check(header)
        size = _number(header[124:136])
        if kind in _EXTENSIONS:
            if size > _LONGEST_EXTENSION:
                raise ValueError("oversized extension header")
            self._extended |= _extension(kind, os.pread(self._descriptor, size, start))
            return size
        if kind in _WITHOUT_CONTENT:
            return 0
        size = int(self._extended.get(b"size", size))
        if size < 0:
            raise ValueError("negative size")
        return size

    def _is_sparse(self) -> bool:
        return any(key.startswith(b"GNU.sparse") for key in self._extended)

    def _add(self, header: bytes, kind: bytes, name: bytes, start: int, size: int) -> None:
        members = self._listing.members
        if kind in _REGULAR and not name.endswith(b"/"):
            members.append((name, start, size))
        elif kind in (_HARD_LINK, _SYMBOLIC_LINK):
            target = self._extended.get(b"linkpath") or header[157:257].split(b"\0", 1)[0]
            if kind == _SYMBOLIC_LINK:
                target = posixpath.join(name, b"..", target)
            self._links.append((len(members), target))
            members.append((name, -1, 0))
        self._extended = {}


def _name(header: bytes) -> bytes:
    name = header[:100].split(b"\0", 1)[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].split(b"\0", 1)[0] + b"/" + name
    return name


def _extension(kind: bytes, content: bytes) -> dict[bytes, bytes]:
    if kind in b"LK":
        return {b"path" if kind == b"L" else b"linkpath": content.split(b"\0", 1)[0]}
    return {} if kind == b"g" else _pax_records(content)


def _is_padding(start: int, end: int, last: bool) -> bool:
    """A tar ends in two blocks of zeros, and fills up its last record: 10,240 bytes, or a power of two."""
    record = _RECORD if last or end % _RECORD == 0 else _BLOCK
    if last and start:
        record = max(record, end & -end)
    return end - start < 2 * _BLOCK + record


def _after_zeros(descriptor: int, at: int, length: int) -> int:
    while at < length:
        piece = os.pread(descriptor, 1 << 16, at)
        if rest := piece.lstrip(b"\0"):
            return at + (len(piece) - len(rest)) // _BLOCK * _BLOCK
        at += 1 << 16
    return length


def _follow(members: list[tuple[bytes, int, int]], links: list[tuple[int, bytes]]) -> list[tuple[bytes, int, int]]:
    """Give links their target's bytes. Those that lead out of the tar keep the offset -1."""
    places = {posixpath.normpath(name): (offset, size) for name, offset, size in members if offset >= 0}
    for number, target in links:
        if place := places.get(posixpath.normpath(target)):
            name = members[number][0]
            members[number] = name, *place
            places[posixpath.normpath(name)] = place
    return members
