"""List the members of a tar by reading its headers alone. Several times as fast as `tarfile`."""

import os
import posixpath
import zlib

import msgspec

_BLOCK = 512
_RECORD = 20 * _BLOCK
_LONGEST_EXTENSION = 1 << 24
_REGULAR = b"0\x007"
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
    records, at = {}, 0
    while at < len(content) and content[at]:
        space = content.index(b" ", at)
        end = at + int(content[at:space])
        if end <= space:
            raise ValueError("empty record")
        name, _, records[name] = content[space + 1 : end - 1].partition(b"=")
        at = end
    return records


def list_tar(path: str) -> Listing:
    listing = Listing()
    links: list[tuple[int, bytes]] = []
    extended: dict[bytes, bytes] = {}
    at, begun, ended = 0, 0, True
    with open(path, "rb", buffering=0) as file:
        descriptor, length = file.fileno(), os.fstat(file.fileno()).st_size
        while at < length:
            header = os.pread(descriptor, _BLOCK, at)
            if ended := not header.strip(b"\0"):
                # Tars joined by `cat` go on after the end blocks.
                zeros, at = at, _after_zeros(descriptor, at, length)
                if not _is_padding(zeros - begun, at - begun, at == length) and not listing.damage:
                    listing.damage = f"it has {at - zeros:,} zeros where members should be, from byte {zeros:,}"
                    if listing.members and os.pread(descriptor, 1, sum(listing.members[-1][1:]) - 1) == b"\0":
                        listing.cut_member = listing.members[-1][0]
                begun = at
                continue
            try:
                if len(header) < _BLOCK:
                    raise ValueError("short header")
                _check(header)
                kind, size, start = header[156:157], _number(header[124:136]), at + _BLOCK
                if kind in b"xXgLK":
                    if size > _LONGEST_EXTENSION:
                        raise ValueError("oversized extension header")
                    extended |= _extension(kind, os.pread(descriptor, size, start))
                else:
                    size = 0 if kind in _WITHOUT_CONTENT else int(extended.get(b"size", size))
                    if size < 0:
                        raise ValueError("negative size")
            except ValueError:
                if at == 0:
                    raise NotTarError from None
                listing.damage = f"it {'is cut off' if len(header) < _BLOCK else 'has a damaged header'} at byte {at}"
                break
            at = start + -(-size // _BLOCK) * _BLOCK
            name = extended.get(b"path") or _name(header)
            if start + size > length:
                listing.damage = f"it is cut off at byte {length}"
                listing.cut_member = name if kind in _REGULAR else b""
                break
            if kind in b"xXgLK":
                continue
            if kind == b"S" or any(key.startswith(b"GNU.sparse") for key in extended):
                listing.damage = f"it has a sparse member at byte {start - _BLOCK} (make it without tar's --sparse)"
                break
            if kind in b"12":
                target = extended.get(b"linkpath") or header[157:257].split(b"\0", 1)[0]
                links.append((len(listing.members), target if kind == b"1" else posixpath.join(name, b"..", target)))
                listing.members.append((name, -1, 0))
            elif kind in _REGULAR and not name.endswith(b"/"):
                listing.members.append((name, start, size))
            extended = {}
    if not ended and not listing.damage:
        listing.damage = f"it is cut off at byte {length}, without a tar's end blocks"
    if links:
        followed = _follow(listing.members, links)
        listing.members = [member for member in followed if member[1] >= 0]
        listing.dead_links = [name for name, offset, _ in followed if offset < 0]
    return listing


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
            members[number], places[posixpath.normpath(name)] = (name, *place), place
    return members
