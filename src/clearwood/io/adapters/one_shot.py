"""Streams that reading consumes. A second read must never see only the rows that the first one left."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from clearwood.exceptions import InputError
from clearwood.io.adapters.resolved_files import ResolvedFiles


@dataclass
class ReadHistory:
    has_failed: bool = False
    had_rows: bool = False
    spool: ResolvedFiles | None = None

    def spool_stream(self, stream: Any, spool: Callable[[Any], ResolvedFiles]) -> ResolvedFiles:
        """Return `spool(stream)`, unless an earlier call was interrupted."""
        if self.has_failed:
            raise InputError(
                "An earlier read of this stream failed, and may have consumed rows. Open a new one."
            )
        try:
            return spool(stream)
        except BaseException:
            self.has_failed = True
            raise


_histories_by_stream_id: dict[int, ReadHistory] = {}


def get_read_history(stream: Any) -> ReadHistory:
    """Return the record that lasts as long as `stream`, or a new one if it has no weak references."""
    stream_id = id(stream)
    if stream_id not in _histories_by_stream_id:
        try:
            weakref.finalize(stream, _remove_history, stream_id)
        except TypeError:
            return ReadHistory()
        _histories_by_stream_id[stream_id] = ReadHistory()
    return _histories_by_stream_id[stream_id]


def spool_once(stream: Any, spool: Callable[[Any], ResolvedFiles]) -> ResolvedFiles:
    """Return `spool(stream)`, which is kept for later calls as long as `stream` exists."""
    history = get_read_history(stream)
    if history.spool is None:
        history.spool = history.spool_stream(stream, spool)
    return history.spool


def _remove_history(stream_id: int) -> None:
    if spool := _histories_by_stream_id.pop(stream_id).spool:
        spool.resources.close()
