"""What a stream run stores in the model file beside the tree, under its keys in that file."""

from dataclasses import dataclass, field
from typing import Any

from clearwood.io.streaming.positions import ReadPosition
from clearwood.serialization.container import Arrays, Header
from clearwood.stream_runner.offsets import OffsetState

_ROW_HASHES_KEY = "offset_row_hashes"


@dataclass(frozen=True)
class StreamOptions:
    """The options that `--resume` cannot change. Each has the name of its flag."""

    target: str | None = None
    weight: str | None = None
    id: str | None = None
    offset: str | None = None
    delay: int = 0
    buffer: int | None = None
    window: int = 1000


@dataclass
class Checkpoint:
    options: StreamOptions
    n_learned_rows: int = 0
    source_options: dict[str, Any] = field(default_factory=dict)
    positions: list[ReadPosition] = field(default_factory=list)  # the latest read is last
    offsets: OffsetState = field(default_factory=OffsetState)
    output_signatures: dict[str, list[int]] = field(default_factory=dict)
    rollback_id: str | None = None  # of the copy that precedes the provisional rows
    n_rejected_rows: int = 0
    n_unmatched_labels: int = 0
    pending_rows: Header = field(default_factory=dict)
    delayed_labels: list[Any] = field(default_factory=list)
    n_delayed_rows: int = 0
    arrays: Arrays = field(default_factory=dict)  # of the pending rows and the running metrics


def serialize_checkpoint(checkpoint: Checkpoint) -> tuple[Header, Arrays]:
    options = checkpoint.options
    header = {
        "learned": checkpoint.n_learned_rows,
        "course": {
            "target": options.target,
            "weight": options.weight,
            "id": options.id,
            "offset": options.offset,
            "delay": options.delay,
            "buffer": options.buffer,
            "window": options.window,
        },
        "source_options": checkpoint.source_options,
        "marks": list(map(_serialize_position, checkpoint.positions)),
        "offset": checkpoint.offsets.max_offset,
        "has_tied_offsets": checkpoint.offsets.has_ties,
        "written": checkpoint.output_signatures,
        "rollback_id": checkpoint.rollback_id,
        "rejects": checkpoint.n_rejected_rows,
        "unmatched": checkpoint.n_unmatched_labels,
        "held": checkpoint.pending_rows,
        "waiting": checkpoint.delayed_labels,
        "delayed": checkpoint.n_delayed_rows,
    }
    row_hashes = checkpoint.offsets.row_hashes
    return header, checkpoint.arrays | ({} if row_hashes is None else {_ROW_HASHES_KEY: row_hashes})


def deserialize_checkpoint(header: Header, arrays: Arrays) -> Checkpoint:
    options = header["course"]
    return Checkpoint(
        options=StreamOptions(
            target=options["target"],
            weight=options["weight"],
            id=options["id"],
            offset=options["offset"],
            delay=options["delay"],
            buffer=options["buffer"],
            window=options["window"],
        ),
        n_learned_rows=header["learned"],
        source_options=header.get("source_options", {}),
        positions=list(map(deserialize_position, header["marks"])),
        offsets=OffsetState(
            header["offset"], arrays.get(_ROW_HASHES_KEY), header.get("has_tied_offsets", False)
        ),
        output_signatures=header["written"],
        rollback_id=header.get("rollback_id"),
        n_rejected_rows=header["rejects"],
        n_unmatched_labels=header["unmatched"],
        pending_rows=header["held"],
        delayed_labels=header["waiting"],
        n_delayed_rows=header["delayed"],
        arrays=arrays,
    )


def _serialize_position(position: ReadPosition) -> list[Any]:
    """A list, since a checkpoint may have one for each of many thousands of files."""
    return [
        position.head_size,
        position.head_checksum,
        position.size,
        position.checksum,
        position.is_finished,
        position.is_size_in_rows,
        position.name_checksum,
        position.partition_checksum,
        position.signature,
        position.first_row_checksums.hex(),
        position.last_row_checksums.hex(),
        position.has_provisional_row,
        position.file_size,
    ]


def deserialize_position(values: list[Any]) -> ReadPosition:
    """Format 1 has only the first five values."""
    row_hashes = map(bytes.fromhex, values[9:11])
    fields: list[Any] = [*values[:9], *row_hashes, *values[11:]]
    return ReadPosition(*fields)
