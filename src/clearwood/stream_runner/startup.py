"""From the options of `clearwood stream` to a runner whose model, input and outputs agree on a position."""

import threading
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

from clearwood.data.names import NameIndex, match_columns
from clearwood.exceptions import InputError
from clearwood.io.dataset import Dataset
from clearwood.io.source import Source
from clearwood.io.streaming.reader import StreamReader
from clearwood.io.streaming.source import StreamRequest, StreamSource, open_stream_source
from clearwood.learners.stream.fit import StreamConfig, compute_batch_rows
from clearwood.learners.stream.model import StreamModel
from clearwood.learners.stream.online_tree import OnlineTree
from clearwood.serialization.model_file import load_model
from clearwood.stream_runner import rollback
from clearwood.stream_runner.append_writer import AppendWriter, check_appendable
from clearwood.stream_runner.checkpoint import Checkpoint, StreamOptions
from clearwood.stream_runner.pending_rows import PendingRowBuffer, estimate_row_bytes
from clearwood.stream_runner.prequential import PrequentialEvaluator
from clearwood.stream_runner.resume import (
    get_checkpoint,
    load_previous_model,
    lock_checkpoint,
    reconfigure_model,
)
from clearwood.stream_runner.runner import OVERHEAD_COLUMNS, OutputOptions, StreamRunner
from clearwood.utils.progress import Progress

_BUFFER_MEMORY_FRACTION = 0.25
_DEFAULT_BUFFER_ROWS = 1_000_000
_ASSUMED_CLASSES = 10


@dataclass(frozen=True)
class RunRequest:
    source: Source
    outputs: OutputOptions
    config: StreamConfig  # for a new model
    user_options: dict[str, Any]  # the fields of StreamOptions that were passed
    user_params: dict[str, Any]  # the tree's parameters that were passed
    resume: bool
    overwrite: bool
    n_type_inference_rows: int | None
    stop_event: threading.Event


def open_runner(request: RunRequest, progress: Progress, stack: ExitStack) -> StreamRunner:
    """Return a runner that is ready to read. `stack` owns its lock and its files."""
    outputs = request.outputs
    for path in outputs.appended_paths.values():
        check_appendable(path)
    stack.enter_context(lock_checkpoint(outputs.model))
    config = request.config
    checkpoint = Checkpoint(StreamOptions(**request.user_options))
    model = load_previous_model(outputs.model, request.resume, request.overwrite, checkpoint.options.target)
    is_resumed = model is not None
    if model:
        checkpoint = get_checkpoint(model, request.user_options)
        config = reconfigure_model(
            model, request.user_params, request.config.params.roles, request.config.memory_limit
        )
    n_initial_rows = model.online_tree.grower.n_rows if model else 0
    stream = _open_stream(request, checkpoint, config, stack)
    is_known_input = bool(stream.matches)

    can_roll_back = bool(checkpoint.rollback_id) and rollback.can_roll_back(outputs.model, checkpoint, stream)
    is_rolled_back = can_roll_back and rollback.needs_rollback(stream)
    if is_rolled_back:
        model = None  # Two models might exceed the memory limit.
        previous = load_model(rollback.get_rollback_path(outputs.model))
        assert isinstance(previous, StreamModel)
        model = previous
        reconfigure_model(model, config.params.to_dict(), config.params.roles, config.memory_limit)
        checkpoint = get_checkpoint(model, {})
        stream.resume_from(checkpoint.positions)
    elif not (can_roll_back and rollback.may_need_rollback_later(stream)):
        checkpoint.rollback_id = None

    dataset = stream.dataset
    bad_rows = stream.request.source.bad_rows
    checkpoint.options = replace(checkpoint.options, target=dataset.require_target())
    checkpoint.source_options = dataset.source.get_options() | {"bad_rows": bad_rows}
    column_names = _resolve_column_names(dataset, checkpoint.options, outputs)
    if model:
        dataset.metadata.roles = model.online_tree.schema.roles
    else:
        model = config.make_model_for_dataset(dataset)
        n_initial_rows = model.online_tree.grower.n_rows
    reader = _make_reader(stream, model, checkpoint.options, column_names)
    parser = reader.make_parser(request.n_type_inference_rows, progress)
    writers = {
        name: stack.enter_context(closing(AppendWriter(path)))
        for name, path in outputs.appended_paths.items()
    }
    n_columns = len(dataset.names)
    max_batch_rows = compute_batch_rows(config.budget, n_columns + OVERHEAD_COLUMNS)
    evaluator = _make_evaluator(
        model.online_tree,
        checkpoint,
        n_columns=n_columns,
        budget=config.budget,
        max_batch_rows=max_batch_rows,
    )
    runner = StreamRunner(
        model=model,
        checkpoint=checkpoint,
        reader=reader,
        parser=parser,
        evaluator=evaluator,
        writers=writers,
        outputs=outputs,
        column_names=column_names,
        max_batch_rows=max_batch_rows,
        n_initial_rows=n_initial_rows,
        progress=progress,
    )
    if not is_resumed:
        _clear_outputs(writers, request, progress)
        return runner
    has_offsets = bool(checkpoint.options.offset)
    if checkpoint.positions and not has_offsets and not is_known_input:
        progress.warn("These rows do not begin as any that the checkpoint has read, so all are taken as new.")
    runner.restore_outputs(is_replayed=has_offsets or is_known_input or not stream.pipe)
    runner.save_start(is_required=is_rolled_back)
    return runner


def _open_stream(
    request: RunRequest, checkpoint: Checkpoint, config: StreamConfig, stack: ExitStack
) -> StreamSource:
    options = checkpoint.options
    stream_request = StreamRequest(
        source=request.source.with_defaults(checkpoint.source_options),
        target=options.target,
        weight=options.weight,
        roles=config.params.roles,
        n_type_inference_rows=request.n_type_inference_rows,
        has_offsets=bool(options.offset),
        stop_event=request.stop_event,
    )
    return open_stream_source(stream_request, checkpoint.positions, stack)


def _resolve_column_names(dataset: Dataset, options: StreamOptions, outputs: OutputOptions) -> dict[str, str]:
    """Return the name in `dataset` of the id, the offset and each passthrough column."""
    name_index = NameIndex(dataset.names)
    allows_new_columns = dataset.table.layout.allows_new_columns
    if allows_new_columns and not options.id and name_index.find(str(options.target)) is None:
        try:
            name_index.require(options.target, "y")
        except InputError as error:
            raise InputError(f"{error} If labels come after the first rows, pass --id.") from None
    names = {
        name: name_index.require_name(name, option)
        for option, name in (("id", options.id), ("offset", options.offset))
        if name
    }
    for name in outputs.keep:
        is_absent = allows_new_columns and name_index.locate(name) is None
        names[name] = name if is_absent else name_index.require_name(name, "keep")
    conflicts = sorted({"prediction", "probability"} & set(names.values()))
    if conflicts and outputs.predictions:
        raise InputError(
            f"Cannot keep the column {conflicts[0]!r}: the predictions have a column of that name."
        )
    return names


def _make_reader(
    stream: StreamSource, model: StreamModel, options: StreamOptions, column_names: dict[str, str]
) -> StreamReader:
    """Return a reader that parses the model's columns as the model does, and add the others to the model."""
    dataset = stream.dataset
    metadata = dataset.metadata
    layout = dataset.table.layout
    schema = model.online_tree.schema
    if metadata.roles.ignore & {options.target}:
        raise InputError(f"The target {options.target!r} cannot be ignored.")
    model.source_names = model.source_names or metadata.source_names
    schema.add_null_values(metadata.options.null_values)
    metadata.options = replace(metadata.options, null_values=schema.null_values)
    known_columns = [model.schema.columns[index] for index in model.schema.used_indices]
    if model.online_tree.target.categories:
        target = replace(model.online_tree.target, name=str(options.target))
        known_columns.append(target.with_null_values(schema.null_values))
    non_feature_names = [column_names[name] for name in (options.id, options.offset) if name]
    feature_names = [name for name in metadata.feature_names if name not in non_feature_names]
    if model.used_feature_indices and not layout.allows_new_columns:
        match_columns(feature_names, layout.has_header, model.schema, model.used_feature_indices)
    if not schema.columns and not layout.allows_new_columns:
        schema.find_or_add(feature_names, ignores_budget=True)
    model.online_tree.find_columns(feature_names, add_missing=True)
    model.online_tree.non_feature_names = frozenset(filter(None, [*non_feature_names, metadata.weight_name]))
    return StreamReader(stream, known_columns, non_feature_names, list(column_names.values()))


def _make_evaluator(
    online_tree: OnlineTree, checkpoint: Checkpoint, *, n_columns: int, budget: int, max_batch_rows: int
) -> PrequentialEvaluator:
    """Return an evaluator in the state of `checkpoint`. A label buffer takes part of the tree's `budget`."""
    options = checkpoint.options
    buffer = None
    if options.id or options.delay:
        capacity = checkpoint.pending_rows.get("capacity")
        if capacity is None:
            capacity = _choose_buffer_capacity(options, n_columns, budget)
        online_tree.configure(online_tree.params, int(budget * (1 - _BUFFER_MEMORY_FRACTION)))
        # The runner's chunks have up to twice `max_batch_rows`, and --delay makes two events of each row.
        buffer = PendingRowBuffer(capacity, max_batch_rows=4 * max_batch_rows)
    evaluator = PrequentialEvaluator(online_tree, options.window, buffer, checkpoint.n_unmatched_labels)
    if checkpoint.arrays:
        evaluator.metrics.load_arrays(checkpoint.arrays)
        if buffer:
            buffer.restore(checkpoint.pending_rows, checkpoint.arrays)
    return evaluator


def _choose_buffer_capacity(options: StreamOptions, n_columns: int, budget: int) -> int:
    max_rows = int(budget * _BUFFER_MEMORY_FRACTION) // estimate_row_bytes(n_columns, _ASSUMED_CLASSES)
    requested_rows = options.delay + 1 if options.delay else options.buffer
    capacity = requested_rows or min(max_rows, _DEFAULT_BUFFER_ROWS)
    if capacity > max_rows:
        raise InputError(
            f"The label buffer needs {capacity:,} rows, but the memory limit allows {max_rows:,}. "
            "Increase --memory-limit, or reduce --buffer or --delay."
        )
    return capacity


def _clear_outputs(writers: dict[str, AppendWriter], request: RunRequest, progress: Progress) -> None:
    for writer in writers.values():
        if request.overwrite:
            writer.truncate(0)
        elif backup_path := writer.rename_existing():
            progress.warn(
                f"{request.outputs.model} is a new model, so the earlier {writer.path} is now {backup_path}."
            )
