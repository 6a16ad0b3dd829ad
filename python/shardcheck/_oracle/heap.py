"""What the oracle's processes do with memory that they have freed."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # of glibc's mallopt

_libc = ctypes.CDLL(None)


def keep_freed_memory() -> None:
    """Each pass frees what the next needs again, and fresh pages cost more than the arithmetic."""
    _libc.mallopt(_M_MMAP_MAX, 0)
    _libc.mallopt(_M_TRIM_THRESHOLD, -1)  # never


def give_back_memory() -> None:
    """For a process that stays while others run."""
    _libc.malloc_trim(0)
