"""Undoing a last row that was learned before its writer had finished it.

A line without a terminator may end a finished file, so it is learned. A copy of the checkpoint from just
before it is saved beside the model, and a later run that finds the line longer resumes from that copy.
"""

import json
from hashlib import sha256
from pathlib import Path

from clearwood.io.streaming.source import StreamSource
from clearwood.serialization.container import Header, read_checkpoint_header
from clearwood.stream_runner.checkpoint import Checkpoint, deserialize_position


def get_rollback_path(model_path: Path) -> Path:
    return model_path.with_name(f".{model_path.name}.rollback")


def compute_rollback_id(checkpoint_header: Header) -> str:
    return sha256(json.dumps(checkpoint_header).encode()).hexdigest()[:16]


def can_roll_back(model_path: Path, checkpoint: Checkpoint, stream: StreamSource) -> bool:
    """Return True if the copy is intact, and `stream` has every input that was read after it."""
    header = read_checkpoint_header(get_rollback_path(model_path))
    if header is None or compute_rollback_id(header) != checkpoint.rollback_id:
        return False
    earlier_positions = set(map(deserialize_position, header["marks"]))
    matched_indices = set(stream.matches.values())
    return all(
        index in matched_indices or position in earlier_positions
        for index, position in enumerate(checkpoint.positions)
    )


def needs_rollback(stream: StreamSource) -> bool:
    return any(
        stream.files[file_index].may_extend_last_row(stream.positions[stream.matches[file_index]])
        for file_index in _list_provisional_files(stream)
    )


def may_need_rollback_later(stream: StreamSource) -> bool:
    """Return True if a provisional row still ends a file whose writer may resume."""
    return any(
        stream.may_grow(file_index)
        and stream.files[file_index].size == stream.positions[stream.matches[file_index]].file_size
        for file_index in _list_provisional_files(stream)
    )


def _list_provisional_files(stream: StreamSource) -> list[int]:
    return [
        file_index
        for file_index, position_index in stream.matches.items()
        if stream.positions[position_index].has_provisional_row
    ]
