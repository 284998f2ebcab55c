"""The system's file calls, for kernels that read a whole batch without the GIL."""

import os
from typing import Any

from daliload.base.arrays import Array, inner_loop
from daliload.base.compiler import numba

_types = numba.types
_INT, _ADDRESS, _OFFSET = _types.intc, _types.uintp, _types.int64


def _external(name: str, signature: Any) -> Any:
    return _types.ExternalFunction(name, signature)


READ_ONLY = os.O_RDONLY | os.O_CLOEXEC
open_file = _external("open", _INT(_ADDRESS, _INT))
close_file = _external("close", _INT(_INT))
advise = _external("posix_fadvise", _INT(_INT, _OFFSET, _OFFSET, _INT))
statx = _external("statx", _INT(_INT, _ADDRESS, _INT, _types.uintc, _ADDRESS))
set_times = _external("futimens", _INT(_INT, _ADDRESS))
_pread = _external("pread", _types.intp(_INT, _ADDRESS, _types.uintp, _OFFSET))


@inner_loop
def fill(descriptor: int, target: Array, offset: int) -> bool:
    """Read into all of the uint8 `target`. False if the file ends first, or cannot be read."""
    done = 0
    while done < len(target):
        got = _pread(descriptor, target[done:].ctypes.data, len(target) - done, offset + done)
        if got <= 0:
            return False
        done += got
    return True
