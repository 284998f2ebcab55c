"""Sizes and ends of JPEG and PNG files, found from their first and last bytes."""

import numpy as np

from daliload.base.arrays import Array, Ragged, kernel

OTHER, JPEG, PNG, CUT_JPEG, CUT_PNG, UNDECIDED = range(6)
# The columns of a header. EXIF, PALETTE, FRAME and SCAN are offsets, or 0. BITS is a PNG's bit depth.
KIND, HEIGHT, WIDTH, END, EXIF, PALETTE, BITS, FRAME, SCAN = range(9)
TAIL = 12  # bytes: a PNG's end chunk


@kernel
def _number(data: Array, at: int, size: int) -> int:
    number = 0
    for k in range(size):
        number = number << 8 | data[at + k]
    return number


@kernel
def _walk_jpeg(data: Array, tail: Array, length: int, header: Array) -> int:
    at, size, scanning = 2, len(data), False
    while at + 1 < size:
        marker = data[at + 1]
        if data[at] != 0xFF or marker == 0 or 0xD0 <= marker <= 0xD7 or marker == 0xFF:
            if not scanning and (data[at] != 0xFF or marker != 0xFF):
                return OTHER
            at += 1
            continue
        if marker == 0xD9:
            header[END] = at + 2
            return JPEG if scanning else OTHER
        if at + 4 > size or at + 2 + _number(data, at + 2, 2) > size:
            break
        segment = _number(data, at + 2, 2)
        if 0xC0 <= marker <= 0xCF and marker != 0xC4 and marker != 0xC8 and marker != 0xCC:
            if marker > 0xC2 or segment < 8 or data[at + 4] != 8 or header[WIDTH]:
                return OTHER
            header[HEIGHT], header[WIDTH] = _number(data, at + 5, 2), _number(data, at + 7, 2)
            header[FRAME] = at
        elif marker == 0xE1 and segment >= 16 and not header[EXIF] and _number(data, at + 4, 4) == 0x45786966:
            header[EXIF] = at + 2
        elif marker == 0xDA:
            if not header[HEIGHT] or not header[WIDTH]:
                return OTHER
            header[SCAN] = header[SCAN] or at
            if tail[-2] == 0xFF and tail[-1] == 0xD9:
                header[END] = length
                return JPEG
            scanning = True
        at += 2 + segment
    return CUT_JPEG


@kernel
def _walk_png(data: Array, tail: Array, length: int, header: Array) -> int:
    if len(data) < 33:
        return CUT_PNG
    header[WIDTH], header[HEIGHT], header[BITS] = _number(data, 16, 4), _number(data, 20, 4), data[24]
    if _number(data, 12, 4) != 0x49484452 or not header[WIDTH] or not header[HEIGHT]:  # IHDR
        return OTHER
    at = 8
    while at + 12 <= len(data):
        name = _number(data, at + 4, 4)
        if name == 0x504C5445 and data[25] == 3:  # PLTE
            header[PALETTE] = at
        elif name == 0x65584966:  # eXIf
            header[EXIF] = at
        elif name == 0x49444154 and len(data) < length and _number(tail, 4, 4) == 0x49454E44:  # IDAT, and IEND
            header[END] = length
            return PNG
        elif name == 0x49454E44:  # IEND
            header[END] = at + 12
            return PNG
        at += 12 + _number(data, at, 4)
    return CUT_PNG


@kernel
def read_headers(files: Ragged, lengths: Array) -> Array:
    """int64 [files, 9]. Whatever is no plain JPEG or PNG has the kind OTHER.

    A row that is shorter than its file's length holds the file's start and then its last TAIL bytes. Where those do not
    tell, the kind is UNDECIDED.
    """
    headers = np.zeros((len(lengths), 9), np.int64)
    for row in range(len(headers)):
        given, header = files.values[files.bounds[row] : files.bounds[row + 1]], headers[row]
        whole = len(given) == lengths[row]
        data, tail = given if whole else given[:-TAIL], given[-TAIL:]
        if len(data) >= 3 and _number(data, 0, 3) == 0xFFD8FF:
            header[KIND] = _walk_jpeg(data, tail, lengths[row], header)
        elif len(data) >= 8 and _number(data, 0, 4) == 0x89504E47 and _number(data, 4, 4) == 0x0D0A1A0A:
            header[KIND] = _walk_png(data, tail, lengths[row], header)
        if not whole and (header[KIND] == CUT_JPEG or header[KIND] == CUT_PNG):
            header[KIND] = UNDECIDED
    return headers
