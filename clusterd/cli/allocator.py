"""Keeps glibc's allocator from holding much more than is in use. Others are left alone."""

import ctypes

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "gnu_get_libc_version")


def share_one_heap() -> None:
    """Call it before threads start. With a heap each, none could use what another has freed."""
    if _is_glibc:
        _libc.mallopt(_M_ARENA_MAX, 1)


def return_free_pages() -> None:
    """By itself it returns only those at the heap's end."""
    if _is_glibc:
        _libc.malloc_trim(ctypes.c_size_t(0))
