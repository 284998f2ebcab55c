"""Sizes and ends of JPEG and PNG files, found without decoding them."""

import numpy as np

from daliload.arrays import Array, Ragged, kernel

OTHER, JPEG, PNG, CUT_JPEG, CUT_PNG = range(5)
# The columns of a header. EXIF and PALETTE are offsets, or 0. BITS is a PNG's bit depth.
KIND, HEIGHT, WIDTH, END, EXIF, PALETTE, BITS = range(7)


@kernel
def _number(data: Array, at: int, size: int) -> int:
    number = 0
    for k in range(size):
        number = number << 8 | data[at + k]
    return number


@kernel
def _walk_jpeg(data: Array, header: Array) -> int:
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
        length = _number(data, at + 2, 2)
        if 0xC0 <= marker <= 0xCF and marker != 0xC4 and marker != 0xC8 and marker != 0xCC:
            if marker > 0xC2 or length < 8 or data[at + 4] != 8 or header[WIDTH]:
                return OTHER
            header[HEIGHT], header[WIDTH] = _number(data, at + 5, 2), _number(data, at + 7, 2)
        elif marker == 0xE1 and length >= 16 and not header[EXIF] and _number(data, at + 4, 4) == 0x45786966:
            header[EXIF] = at + 2
        elif marker == 0xDA:
            if not header[HEIGHT] or not header[WIDTH]:
                return OTHER
            if data[size - 2] == 0xFF and data[size - 1] == 0xD9:
                header[END] = size
                return JPEG
            scanning = True
        at += 2 + length
    return CUT_JPEG


@kernel
def _walk_png(data: Array, header: Array) -> int:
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
        elif name == 0x49454E44:  # IEND
            header[END] = at + 12
            return PNG
        at += 12 + _number(data, at, 4)
    return CUT_PNG


@kernel
def read_headers(files: Ragged) -> Array:
    """int64 [files, 7]. Whatever is no plain JPEG or PNG has the kind OTHER."""
    headers = np.zeros((len(files.bounds) - 1, 7), np.int64)
    for row in range(len(headers)):
        data = files.values[files.bounds[row] : files.bounds[row + 1]]
        if len(data) >= 3 and _number(data, 0, 3) == 0xFFD8FF:
            headers[row, KIND] = _walk_jpeg(data, headers[row])
        elif len(data) >= 8 and _number(data, 0, 4) == 0x89504E47 and _number(data, 4, 4) == 0x0D0A1A0A:
            headers[row, KIND] = _walk_png(data, headers[row])
    return headers
