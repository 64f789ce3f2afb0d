"""Parsing and formatting memory sizes, and measuring the memory that is used and available."""

import ctypes
import re
import sys
from contextlib import suppress
from numbers import Real

from clearwood.exceptions import InputError
from clearwood.utils.cgroups import list_free_memory

_BYTES_BY_UNIT = {
    "": 1,
    "k": 10**3,
    "m": 10**6,
    "g": 10**9,
    "t": 10**12,
    "ki": 2**10,
    "mi": 2**20,
    "gi": 2**30,
    "ti": 2**40,
}


def parse_size(size: object) -> int:
    """Return `size` in bytes. It is a number, or text such as "600MB" or "1.5 GiB"."""
    if isinstance(size, Real) and not isinstance(size, bool) and 0 < float(size) < 2**63:
        return int(float(size))
    match = re.fullmatch(r"(\d{1,18}(?:\.\d*)?|\.\d+)\s*([kmgt]i?|)b?", str(size).strip().lower())
    if not match or float(match[1]) == 0:
        raise InputError(f"memory_limit must be a size, such as '600MB' or '2GB'; got {size!r}.")
    number, unit = match.groups()
    if not unit and float(number) < 10**5:
        raise InputError(f"A memory limit of {size} would be bytes. Add a unit, as in '{number}MB'.")
    return int(float(number) * _BYTES_BY_UNIT[unit])


def format_size(n_bytes: float) -> str:
    """Format `n_bytes` in MB or GB, rounded up so that the text is a sufficient `memory_limit`."""
    if n_bytes < 10**10:
        return f"{-int(-n_bytes // 10**6)}MB"
    return f"{-int(-n_bytes // 10**9)}GB"


def measure_resident_bytes() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)


def measure_available_bytes() -> int:
    """Return the memory that this process can still allocate, within the limits of its cgroups."""
    import psutil

    return min([int(psutil.virtual_memory().available), *list_free_memory()])


def release_freed_memory() -> None:
    """Return freed memory to the operating system, since one allocator cannot reuse another's."""
    if "pyarrow" in sys.modules:
        sys.modules["pyarrow"].default_memory_pool().release_unused()
    with suppress(AttributeError, OSError, TypeError):  # Only glibc has this.
        ctypes.CDLL(None).malloc_trim(0)
