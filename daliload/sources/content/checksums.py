"""TFRecord's checksum."""

import numpy as np

from daliload.base.arrays import Array, kernel


def _crc_tables() -> Array:
    tables = np.tile(np.arange(256, dtype=np.uint32), (8, 1))
    for _ in range(8):
        tables[0] = (tables[0] >> 1) ^ (tables[0] & 1) * np.uint32(0x82F63B78)
    for k in range(1, 8):
        tables[k] = (tables[k - 1] >> 8) ^ tables[0][tables[k - 1] & 0xFF]
    return tables


_TABLES = _crc_tables()


@kernel
def masked_crc(data: Array) -> int:
    """CRC-32C, eight bytes at a time, then rotated and offset."""
    crc, whole = 0xFFFFFFFF, len(data) // 8 * 8
    for start in range(0, whole, 8):
        folded = 0
        for k in range(8):
            folded ^= _TABLES[7 - k, (data[start + k] ^ (crc >> 8 * k)) & 0xFF]
        crc = folded
    for at in range(whole, len(data)):
        crc = (crc >> 8) ^ _TABLES[0, (crc ^ data[at]) & 0xFF]
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
