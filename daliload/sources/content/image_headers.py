"""Sizes and ends of JPEG and PNG files, found from their first and last bytes."""

import numpy as np

from daliload.base.arrays import Array, Ragged, inner_loop, kernel

OTHER, JPEG, PNG, CUT_JPEG, CUT_PNG, UNDECIDED = range(6)
# The columns of a header. PALETTE, FRAME and SCAN are offsets, or 0. BITS is a PNG's bit depth. MAY_TURN is 0 where
# the metadata plainly leaves the image as it is stored; about any other, Pillow has to be asked.
KIND, HEIGHT, WIDTH, END, MAY_TURN, PALETTE, BITS, FRAME, SCAN = range(9)
TAIL = 12  # bytes: a PNG's end chunk
PNG_HEADER = 33  # bytes: its signature and first chunk
# JPEG's markers, each of which follows a byte _MARK
_MARK = 0xFF
_BASELINE, _PROGRESSIVE, _LAST_FRAME = 0xC0, 0xC2, 0xCF
_FIRST_RESTART, _LAST_RESTART = 0xD0, 0xD7
_END_OF_IMAGE, _START_OF_SCAN, _METADATA = 0xD9, 0xDA, 0xE1
_PNG = np.frombuffer(b"\x89PNG\r\n\x1a\n", np.uint8)
_EXIF, _XMP_ORIENTATION, _XMP_CHUNK, _EXIF_CHUNK, _RAW_EXIF_CHUNK = (
    np.frombuffer(word, np.uint8)
    for word in (b"Exif\0\0", b"tiff:Orientation", b"XML:com.adobe.xmp\0", b"exif\0", b"Raw profile type exif")
)


@inner_loop
def _number(data: Array, at: int, size: int) -> int:
    number = 0
    for k in range(size):
        number = number << 8 | data[at + k]
    return number


@inner_loop
def _begins(data: Array, at: int, word: Array) -> bool:
    same = 0
    while same < len(word) and at + same < len(data) and data[at + same] == word[same]:
        same += 1
    return same == len(word)


@inner_loop
def _exif_may_turn(tiff: Array) -> bool:
    if len(tiff) < 8 or _number(tiff, 0, 4) not in (0x49492A00, 0x4D4D002A):
        return True
    order = 1 if tiff[0] == 0x4D else -1
    table = _number(tiff[4:8][::order], 0, 4)
    if table + 2 > len(tiff):
        return True
    for at in range(table + 2, table + 2 + 12 * _number(tiff[table : table + 2][::order], 0, 2), 12):
        if at + 12 > len(tiff):
            return True
        if _number(tiff[at : at + 2][::order], 0, 2) == 0x0112:
            kind = _number(tiff[at + 2 : at + 4][::order], 0, 2)
            value = _number(tiff[at + 8 : at + 10][::order], 0, 2)
            if kind != 3 or value > 1:
                return True
    return False


@inner_loop
def _xmp_may_turn(text: Array) -> bool:
    for at in range(len(text) - len(_XMP_ORIENTATION) - 2):
        if text[at] == _XMP_ORIENTATION[0] and _begins(text, at, _XMP_ORIENTATION):
            after = at + len(_XMP_ORIENTATION)
            if 0x32 <= text[after + 1] <= 0x38 or 0x32 <= text[after + 2] <= 0x38:  # as in ="6" or >6
                return True
    return False


@inner_loop
def _text_may_turn(chunk: Array) -> bool:
    """A PNG's text, which may be compressed."""
    if _begins(chunk, 0, _XMP_CHUNK) and len(chunk) > len(_XMP_CHUNK):
        return chunk[len(_XMP_CHUNK)] == 1 or _xmp_may_turn(chunk)
    return _begins(chunk, 0, _EXIF_CHUNK) or _begins(chunk, 0, _RAW_EXIF_CHUNK)


@inner_loop
def _begins_a_segment(data: Array, at: int) -> bool:
    """Within a scan, 0xFF may also be followed by a stuffed zero or a restart marker. Anywhere, it may be repeated."""
    marker = data[at + 1]
    is_restart = _FIRST_RESTART <= marker <= _LAST_RESTART
    return bool(data[at] == _MARK and marker != 0 and marker != _MARK and not is_restart)


@inner_loop
def _is_frame(marker: int) -> bool:
    """Among the markers of frames lie those of the Huffman tables, of an extension, and of the arithmetic tables."""
    return _BASELINE <= marker <= _LAST_FRAME and marker != 0xC4 and marker != 0xC8 and marker != 0xCC


@inner_loop
def _read_frame(data: Array, at: int, segment: int, header: Array) -> bool:
    """False for a second frame, and for one that is not of 8 bits, or neither sequential nor progressive."""
    if data[at + 1] > _PROGRESSIVE or segment < 8 or data[at + 4] != 8 or header[WIDTH]:
        return False
    header[HEIGHT] = _number(data, at + 5, 2)
    header[WIDTH] = _number(data, at + 7, 2)
    header[FRAME] = at
    return True


@inner_loop
def _metadata_may_turn(body: Array) -> bool:
    if _begins(body, 0, _EXIF):
        return _exif_may_turn(body[len(_EXIF) :])
    return _xmp_may_turn(body)


@inner_loop
def _walk_jpeg(data: Array, tail: Array, length: int, header: Array) -> int:
    """From segment to segment, up to the end marker. A file that ends in one need only be walked to its first scan."""
    at = 2
    while at + 1 < len(data):
        marker = data[at + 1]
        has_a_scan = header[SCAN] > 0
        if not _begins_a_segment(data, at):
            is_filling = data[at] == _MARK and marker == _MARK
            if not has_a_scan and not is_filling:
                return OTHER
            at += 1
            continue
        if marker == _END_OF_IMAGE:
            header[END] = at + 2
            return JPEG if has_a_scan else OTHER
        if at + 4 > len(data):
            break
        segment = _number(data, at + 2, 2)  # its length, without the marker
        end = at + 2 + segment
        if end > len(data):
            break
        if _is_frame(marker) and not _read_frame(data, at, segment, header):
            return OTHER
        if marker == _METADATA and not has_a_scan:
            header[MAY_TURN] |= _metadata_may_turn(data[at + 4 : end])
        if marker == _START_OF_SCAN and not has_a_scan:
            if not header[HEIGHT] or not header[WIDTH]:
                return OTHER
            header[SCAN] = at
            if tail[-2] == _MARK and tail[-1] == _END_OF_IMAGE:
                header[END] = length
                return JPEG
        at = end
    return CUT_JPEG


@inner_loop
def _walk_png(data: Array, tail: Array, length: int, header: Array) -> int:
    if len(data) < PNG_HEADER:
        return CUT_PNG
    header[WIDTH] = _number(data, 16, 4)
    header[HEIGHT] = _number(data, 20, 4)
    header[BITS] = data[24]
    if _number(data, 12, 4) != 0x49484452 or not header[WIDTH] or not header[HEIGHT]:  # IHDR
        return OTHER
    at = 8
    while at + 12 <= len(data):
        name = _number(data, at + 4, 4)
        body = data[at + 8 : at + 8 + _number(data, at, 4)]
        if name == 0x504C5445 and data[25] == 3:  # PLTE
            header[PALETTE] = at
        elif name == 0x65584966:  # eXIf
            header[MAY_TURN] |= _exif_may_turn(body)
        elif name & 0xFFFF == 0x5874:  # tEXt, zTXt and iTXt
            header[MAY_TURN] |= _text_may_turn(body)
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
        given = files.values[files.bounds[row] : files.bounds[row + 1]]
        header = headers[row]
        whole = len(given) == lengths[row]
        data = given if whole else given[:-TAIL]
        tail = given[-TAIL:]
        if len(data) >= 3 and _number(data, 0, 3) == 0xFFD8FF:
            header[KIND] = _walk_jpeg(data, tail, lengths[row], header)
        elif _begins(data, 0, _PNG):
            header[KIND] = _walk_png(data, tail, lengths[row], header)
        if not whole and (header[KIND] == CUT_JPEG or header[KIND] == CUT_PNG):
            header[KIND] = UNDECIDED
    return headers
