"""Raising an error, where Polars would wait forever for threads that a forked child does not have."""

import os
import sys
import threading
from functools import cache

_PROBE_TIMEOUT_SECONDS = 3.0
_has_inherited_polars = False


def check_polars_threads() -> None:
    """Raise if this process was forked after Polars had started its thread pool."""
    if _has_inherited_polars and not _probe_polars_threads():
        raise RuntimeError(
            "This process was forked after Polars had started its threads, so it cannot read files, Polars "
            "frames or numbers in text. Use multiprocessing's 'spawn' or 'forkserver' start method, or pass "
            "a pandas frame, an array or a dict."
        )


@cache
def _probe_polars_threads() -> bool:
    import polars as pl

    def use_thread_pools() -> None:
        pl.read_csv(b"a,b\n1,x\n").lazy().group_by("b").len().collect()

    probe = threading.Thread(target=use_thread_pools, daemon=True)
    probe.start()
    probe.join(_PROBE_TIMEOUT_SECONDS)
    return not probe.is_alive()


def _record_fork() -> None:
    global _has_inherited_polars
    _has_inherited_polars = "polars" in sys.modules
    _probe_polars_threads.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
