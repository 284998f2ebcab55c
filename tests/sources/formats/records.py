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


def write_records(path, examples):
    pieces = [piece for one in map(example, examples) for piece in (len(one).to_bytes(8, "little"), one)]
    path.write_bytes(b"".join(p + masked_crc(p) for p in pieces))
    return path
