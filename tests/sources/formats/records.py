"""Writes TFRecord files of bytes and integers."""

from daliload.sources.content.checksums import masked_crc


def varint(number):
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 0x7F else bytes([number])


def field(number, content):
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def example(features):
    values = {
        name: field(1, field(1, v)) if isinstance(v, bytes) else field(3, field(1, varint(v)))
        for name, v in features.items()
    }
    return field(1, b"".join(field(1, field(1, name.encode()) + field(2, value)) for name, value in values.items()))


def framed(record):
    return b"".join(piece + masked_crc(piece) for piece in (len(record).to_bytes(8, "little"), record))


def write_records(path, examples):
    path.write_bytes(b"".join(framed(example(features)) for features in examples))
    return path
