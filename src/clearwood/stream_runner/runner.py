"""The loop of `clearwood stream`: rows in, predictions out, and checkpoints that repeat no row."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clearwood.data.incremental_parser import IncrementalParser
from clearwood.data.values import to_text
from clearwood.exceptions import InputError, to_flag_syntax
from clearwood.io.formats.base import RejectedRow
from clearwood.io.streaming.blocks import StreamBlock
from clearwood.io.streaming.positions import ReadPosition
from clearwood.io.streaming.reader import StreamBatch, StreamReader
from clearwood.learners.stream.fit import (
    TEXT_BYTES_PER_VALUE,
    compute_batch_rows,
    count_overflow,
    report_overflow,
    report_unseen_cost_classes,
)
from clearwood.learners.stream.model import StreamModel
from clearwood.learners.stream.online_tree import MAX_STREAM_CLASSES
from clearwood.serialization.model_file import save_model
from clearwood.stream_runner.append_writer import AppendWriter
from clearwood.stream_runner.checkpoint import Checkpoint, serialize_checkpoint
from clearwood.stream_runner.label_delay import LabelDelayer
from clearwood.stream_runner.offsets import OffsetFilter
from clearwood.stream_runner.pending_rows import hash_long_ids
from clearwood.stream_runner.prequential import PrequentialEvaluator, StreamPredictions
from clearwood.stream_runner.rollback import compute_rollback_id, get_rollback_path
from clearwood.utils.progress import Progress
from clearwood.utils.threads import prefetch_iterator

# A row's overhead in a batch, expressed as extra columns.
OVERHEAD_COLUMNS = 8
_MAX_REJECT_WARNINGS = 3
_MAX_SAVE_TIME_FRACTION = 0.1
_MAX_PROBABILITIES = 2**19
_MIN_ROWS_TO_KNOW_CLASSES = 20


@dataclass(frozen=True)
class OutputOptions:
    model: Path
    predictions: Path | None = None
    rejects: Path | None = None
    keep: list[str] = field(default_factory=list)
    proba: bool = False
    checkpoint_seconds: float = 60.0

    @property
    def appended_paths(self) -> dict[str, Path]:
        paths = {"predictions": self.predictions, "rejects": self.rejects}
        return {name: path for name, path in paths.items() if path}


class StreamRunner:
    """`column_names` has the name in the input of the id, the offset and each passthrough column."""

    def __init__(
        self,
        *,
        model: StreamModel,
        checkpoint: Checkpoint,
        reader: StreamReader,
        parser: IncrementalParser,
        evaluator: PrequentialEvaluator,
        writers: dict[str, AppendWriter],
        outputs: OutputOptions,
        column_names: dict[str, str],
        max_batch_rows: int,
        n_initial_rows: int,
        progress: Progress,
    ) -> None:
        self.model = model
        self.online_tree = model.online_tree
        self.checkpoint = checkpoint
        self.options = checkpoint.options
        self.reader = reader
        self.source = reader.source
        self.parser = parser
        self.evaluator = evaluator
        self.writers = writers
        self.outputs = outputs
        self.column_names = column_names
        self.max_batch_rows = max_batch_rows
        self.n_initial_rows = n_initial_rows
        self.progress = progress
        self.positions = dict(enumerate(checkpoint.positions))
        self.offset_filter = OffsetFilter(checkpoint.offsets)
        self.label_delayer = LabelDelayer(
            evaluator,
            delay=self.options.delay,
            queued_labels=checkpoint.delayed_labels,
            n_rows=checkpoint.n_delayed_rows,
        )
        self.n_unlabeled_rows = 0
        self.n_reject_warnings = 0
        self.incomplete_rows: list[RejectedRow] = []  # at the ends of files, which the next run reads again

    def _get_writers_by_key(self) -> dict[str, AppendWriter]:
        return {f"{name} {writer.path.name}": writer for name, writer in self.writers.items()}

    def restore_outputs(self, is_replayed: bool) -> None:
        """Remove what was written after the checkpoint, unless those rows will not be read again."""
        for key, writer in self._get_writers_by_key().items():
            if key in self.checkpoint.output_signatures:
                writer.restore(self.checkpoint.output_signatures[key], is_replayed)

    def save_start(self, is_required: bool) -> None:
        """Save if the stored checkpoint could not undo this run's first outputs after a crash."""
        is_new_pipe = self.source.pipe is not None and not self.source.matches
        if is_new_pipe:
            self._set_position(0, ReadPosition().with_head(self.source.read_head(0)[:-1]))
        signatures = {key: writer.sync() for key, writer in self._get_writers_by_key().items()}
        if is_required or is_new_pipe or signatures != self.checkpoint.output_signatures:
            self.save()

    def run(self, on_progress: Callable[[], None]) -> None:
        """Process the input until it ends or the stop event is set, and save the model."""
        stop_event = self.source.request.stop_event
        initial_overflow = count_overflow(self.online_tree)
        try:
            self._process_blocks(on_progress)
        except BaseException:
            stop_event.set()  # Ends the thread that reads ahead.
            raise
        if self.options.delay and not stop_event.is_set():
            self.label_delayer.flush(
                n_columns=len(self.online_tree.schema.columns),
                has_weights=bool(self.reader.metadata.weight_name),
                max_batch_rows=self.max_batch_rows,
            )
        self.save()
        # These follow the checkpoint, so that the next run removes them from the rejects file.
        self._record_rejected_rows(self.incomplete_rows)
        self.reader.report(self.progress)
        report_overflow(self.online_tree, self.progress, initial_overflow)
        report_unseen_cost_classes(self.online_tree, self.progress)

    def _process_blocks(self, on_progress: Callable[[], None]) -> None:
        next_save_time = time.monotonic() + self.outputs.checkpoint_seconds
        has_unsaved_position = False
        is_mid_block = False
        max_bytes = (
            self.max_batch_rows * (len(self.reader.dataset.names) + OVERHEAD_COLUMNS) * TEXT_BYTES_PER_VALUE
        )
        for file_index, block, batch in prefetch_iterator(self.reader.iter_batches(self.parser, max_bytes)):
            position = block.position
            if batch and block.start_position:
                position = self._process_tail(file_index, block, batch)
            elif batch:
                self._process_batch(batch)
                on_progress()
                is_mid_block = True
            if position:
                self._set_position(file_index, position)
                has_unsaved_position = True
                is_mid_block = False
            start_time = time.monotonic()
            if start_time >= next_save_time and has_unsaved_position and not is_mid_block:
                self.save()
                has_unsaved_position = False
                min_interval = (time.monotonic() - start_time) / _MAX_SAVE_TIME_FRACTION
                next_save_time = start_time + max(self.outputs.checkpoint_seconds, min_interval)

    def _set_position(self, file_index: int, position: ReadPosition) -> None:
        key = self.source.get_position_key(file_index)
        self.positions.pop(key, None)
        self.positions[key] = position

    def _process_tail(self, file_index: int, block: StreamBlock, batch: StreamBatch) -> ReadPosition | None:
        """Process the end of a file that its writer may not have finished. Return the position after it."""
        assert block.start_position is not None
        unread_position = replace(block.start_position, signature="")
        batch = self._reject_truncated_label(batch)
        if batch.rows.n_rows == 0:
            self.incomplete_rows += batch.rejected_rows
            return unread_position if batch.rejected_rows else block.start_position
        if self.checkpoint.rollback_id is None and self.source.may_grow(file_index):
            self._set_position(file_index, unread_position)
            self._save_rollback_copy()
        self._process_batch(batch)
        return block.position

    def _reject_truncated_label(self, batch: StreamBatch) -> StreamBatch:
        """Reject a last row that ends in the beginning of a known class."""
        last_row = batch.rows.n_rows - 1
        if (
            last_row < 0
            or batch.labels.indices[last_row] < 0
            or self.online_tree.grower.n_rows < _MIN_ROWS_TO_KNOW_CLASSES
        ):
            return batch
        label = batch.labels.categories[batch.labels.indices[last_row]]
        text = to_text(label)
        line = batch.rows.take(slice(last_row, None)).format_rows()[0]
        if self.online_tree.class_encoder.find(label) > 0 or not line.endswith(text):
            return batch
        for known_label in self.online_tree.target.categories:
            if to_text(known_label).startswith(text):
                reason = (
                    f"has no line terminator and ends in {text!r}, the beginning of the class {known_label!r}"
                )
                return batch.reject({last_row: reason})
        return batch

    def _process_batch(self, batch: StreamBatch) -> None:
        if self.options.offset:
            batch = self.offset_filter.drop_replayed_rows(batch, self.column_names[self.options.offset])
        self._record_rejected_rows(batch.rejected_rows)
        if batch.target:
            self.online_tree.set_target(batch.target)
        # Each row also gets a probability for each class, in several temporary arrays.
        n_classes = min(
            len(self.online_tree.target.categories) + len(batch.labels.categories), MAX_STREAM_CLASSES
        )
        n_columns = len(self.online_tree.schema.columns) + len(batch.features) // 2
        chunk_rows = 2 * min(
            self.max_batch_rows,
            compute_batch_rows(self.online_tree.budget, n_columns),
            max(_MAX_PROBABILITIES // (n_classes + 1), 1),
        )
        for start in range(0, batch.rows.n_rows, chunk_rows):
            self._predict_and_learn(batch.take(slice(start, start + chunk_rows)))

    def _predict_and_learn(self, batch: StreamBatch) -> None:
        options = self.options
        weights = None if batch.weights is None else batch.weights.copy()
        row_mask = None if weights is None else weights > 0
        X = self.online_tree.encode_features(batch.features, batch.rows.n_rows, row_mask, self.progress)
        self.online_tree.sync_column_types()
        ids = None
        if options.id:
            id_texts = batch.rows.get_series(self.column_names[options.id]).cast(pl.String)
            ids = hash_long_ids(id_texts.str.strip_chars().replace("", None).to_list())
        else:
            self.n_unlabeled_rows += int(np.count_nonzero(batch.labels.indices < 0))
        if options.delay:
            predictions = self.label_delayer.process_batch(X, batch.labels, weights)
        else:
            predictions = self.evaluator.process_batch(X, batch.labels, weights, ids)
        if "predictions" in self.writers:
            self._write_predictions(batch, predictions)

    def _write_predictions(self, batch: StreamBatch, predictions: StreamPredictions) -> None:
        # Class id -1, of a tree that has no class yet, selects the null that ends each lookup.
        labels = pl.Series("prediction", [*self.model.labels_by_class_id.tolist(), None])
        class_ids = predictions.class_ids
        columns = [
            batch.rows.get_series(name).cast(pl.String) for name in dict.fromkeys(self.column_names.values())
        ]
        columns.append(labels.gather(class_ids))
        if self.outputs.proba:
            padded = np.column_stack((predictions.probabilities, np.full(len(class_ids), np.nan)))
            probabilities = padded[np.arange(len(class_ids)), class_ids]
            columns.append(pl.Series("probability", probabilities, nan_to_null=True))
        table = pl.DataFrame(columns)
        if predictions.output_rows is not None:
            table = table[predictions.output_rows]
        self.writers["predictions"].write(table)

    def _record_rejected_rows(self, rejected_rows: list[RejectedRow]) -> None:
        """Append `rejected_rows` to the rejects file, or raise on the first if bad_rows="error"."""
        if not rejected_rows:
            return
        if self.source.request.source.bad_rows == "error":
            row = rejected_rows[0]
            raise InputError(f"{row.file}, line {row.line} {row.reason}.")
        self.checkpoint.n_rejected_rows += len(rejected_rows)
        for row in rejected_rows[: _MAX_REJECT_WARNINGS - self.n_reject_warnings]:
            self.progress.warn(f"Rejected {row.file}, line {row.line}, which {row.reason}.")
            self.n_reject_warnings += 1
        if "rejects" in self.writers:
            rows = [
                (row.file, row.line, f"it {to_flag_syntax(row.reason)}", row.text) for row in rejected_rows
            ]
            self.writers["rejects"].write(
                pl.DataFrame(rows, ["file", "line", "reason", "text"], orient="row")
            )

    def _update_checkpoint(self) -> None:
        """The outputs are flushed first, so that a checkpoint never claims more than they hold."""
        checkpoint = self.checkpoint
        checkpoint.output_signatures = {
            key: writer.sync() for key, writer in self._get_writers_by_key().items()
        }
        checkpoint.n_learned_rows = self.online_tree.grower.n_rows
        checkpoint.positions = list(self.positions.values())
        checkpoint.n_unmatched_labels = self.evaluator.n_unmatched_labels
        buffer = self.evaluator.pending_rows
        checkpoint.pending_rows, pending_arrays = buffer.serialize() if buffer else ({}, {})
        checkpoint.delayed_labels = self.label_delayer.queued_labels
        checkpoint.n_delayed_rows = self.label_delayer.n_rows
        checkpoint.arrays = pending_arrays | self.evaluator.metrics.to_arrays()
        self.model.checkpoint = serialize_checkpoint(checkpoint)

    def _save_rollback_copy(self) -> None:
        if self.outputs.model.exists() and not self.outputs.model.is_file():
            return
        self._update_checkpoint()
        assert self.model.checkpoint is not None
        save_model(self.model, get_rollback_path(self.outputs.model))
        self.checkpoint.rollback_id = compute_rollback_id(self.model.checkpoint[0])

    def save(self) -> None:
        if self.model.checkpoint is None and not any(position.size for position in self.positions.values()):
            return  # Without a row, even the header may be half-written.
        self._update_checkpoint()
        save_model(self.model, self.outputs.model)
        if self.checkpoint.rollback_id is None:
            get_rollback_path(self.outputs.model).unlink(missing_ok=True)

    def compute_summary(self) -> dict[str, Any]:
        """Return the counters and the running metrics, under the keys that --json prints."""
        grower = self.online_tree.grower
        buffer = self.evaluator.pending_rows
        return {
            "rows": grower.n_rows,
            "new_rows": max(grower.n_rows - self.n_initial_rows, 0),
            "leaves": grower.n_leaves,
            "changes": grower.history.n_drift_events,
            "unlabeled": self.n_unlabeled_rows,
            "rejected": self.checkpoint.n_rejected_rows,
            "replayed": self.offset_filter.n_replayed,
            "pending": buffer.n_pending if buffer else 0,
            "dropped_pending": buffer.n_dropped if buffer else 0,
            "unmatched_labels": self.evaluator.n_unmatched_labels,
            **self.evaluator.metrics.compute_results(self.online_tree.class_encoder.categories),
        }
