"""TFRecord's checksum."""

from functools import lru_cache

import google_crc32c


def masked_crc(content: bytes) -> bytes:
    """CRC-32C, rotated and offset, as it is stored."""
    crc: int = google_crc32c.value(content)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


@lru_cache(1 << 16)
def record_length(header: bytes) -> int | None:
    """Of the record that these 12 bytes begin, if their checksum is right."""
    return int.from_bytes(header[:8], "little") if masked_crc(header[:8]) == header[8:12] else None
