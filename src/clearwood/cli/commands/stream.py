"""clearwood stream."""

import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from clearwood.cli.console import check_not_a_table, check_output, open_progress, print_json
from clearwood.cli.learner_options import StreamFlags, StreamMethod, convert_flags, list_passed_flags
from clearwood.cli.options import (
    ColumnFlags,
    DataArgument,
    FileFlags,
    LocalPath,
    OptionalLocalPath,
    TargetFlag,
)
from clearwood.cli.stream_summary import format_final_summary, format_status_line
from clearwood.exceptions import InputError, suggest_choice
from clearwood.learners.stream.params import StreamParams

_MAX_ROW_COUNT = 10**8


def stream(
    data: DataArgument,
    /,
    *,
    target: TargetFlag = None,
    output: Annotated[LocalPath, Parameter(alias="-o")],
    resume: bool = False,
    overwrite: bool = False,
    predictions: Annotated[OptionalLocalPath, Parameter(allow_leading_hyphen=True)] = None,
    proba: bool = False,
    keep: list[str] | None = None,
    rejects: OptionalLocalPath = None,
    id: str | None = None,
    buffer: int | None = None,
    delay: int | None = None,
    offset: str | None = None,
    weight: Annotated[str | None, Parameter(alias="--sample-weight")] = None,
    window: int | None = None,
    checkpoint_every: float = 60,
    type_rows: int | None = None,
    memory_limit: str | None = None,
    method: StreamMethod = "stream",
    flags: StreamFlags | None = None,
    columns: ColumnFlags = ColumnFlags(),
    file: FileFlags = FileFlags(),
    json: bool = False,
    quiet: bool = False,
) -> None:
    """Learn online from a file or a pipe: predict each row, and then train on it.

    Parameters
    ----------
    output
        The model file, which is also the checkpoint.
    resume
        Resume from the checkpoint, with its settings. If there is none yet, start from scratch.
    overwrite
        Start from scratch, even if the model file is a checkpoint.
    predictions
        Write each row's prediction to this CSV file, or to stdout for `-`.
    proba
        Add the probability of the predicted class to the predictions.
    keep
        A column to copy to the predictions. May be repeated.
    rejects
        Write malformed lines to this CSV file. The default is MODEL.rejects.csv.
    id
        The id column that joins a delayed label to its row.
    buffer
        The maximum number of rows that wait for labels. The default is what fits in memory, up to a million.
    delay
        Simulate delayed labels: learn each row's label this many rows later.
    offset
        A column of non-decreasing integers, such as Kafka offsets, by which replayed rows are skipped.
    weight
        The column of sample weights.
    window
        The size in rows of the sliding window for the recent metrics. The default is 1,000.
    checkpoint_every
        The interval between checkpoints, in seconds.
    type_rows
        Infer column types from this many rows. The default is all rows of a file, and of a pipe the first
        1,000 or those that arrive in one second.
    memory_limit
        The memory limit of the entire process. The default is 1GB.
    method
        `stream` for the adaptive defaults, or `vfdt` for the Hoeffding tree as published.
    json
        Print the summary as JSON.
    quiet
        Do not show progress.
    """
    from clearwood.learners.stream.fit import StreamConfig
    from clearwood.stream_runner.runner import OutputOptions
    from clearwood.stream_runner.startup import RunRequest, open_runner

    start_time = time.perf_counter()
    predicts_to_stdout = str(predictions) == "-"
    rejects = rejects or output.with_name(f"{output.stem}.rejects.csv")
    passed_flags = list_passed_flags(flags)
    for path in (output, predictions, rejects):
        check_output(path, data, file.schema, passed_flags.get("initial_tree"), is_model=path is output)
    check_not_a_table(output)
    output_paths = [path.resolve() for path in (output, predictions, rejects) if path]
    if len(set(output_paths)) < len(output_paths):
        raise InputError("--output, --predictions and --rejects must be different files.")
    _check_row_count("--delay", delay, minimum=0)
    _check_row_count("--buffer", buffer, minimum=1)
    _check_row_count("--window", window, minimum=1)
    _check_row_count("--type-rows", type_rows, minimum=1)
    if id and delay:
        raise InputError("--delay and --id are mutually exclusive.")
    if (proba or keep) and predictions is None:
        raise InputError("--proba and --keep require --predictions.")

    options: dict[str, Any] = {
        "target": target,
        "weight": weight,
        "id": id,
        "offset": offset,
        "delay": delay,
        "buffer": buffer,
        "window": window,
    }
    if resume and output.is_file():
        passed_flags.pop("initial_tree", None)
    user_params = convert_flags(method, passed_flags)
    params = StreamParams(**user_params, **columns.make_role_spec().to_parameters())
    stop_event = threading.Event()
    request = RunRequest(
        source=file.make_source(data),
        outputs=OutputOptions(
            model=output,
            predictions=predictions,
            rejects=rejects,
            keep=keep or [],
            proba=proba,
            checkpoint_seconds=checkpoint_every,
        ),
        config=StreamConfig(params, memory_limit, limits_entire_process=True),
        user_options={name: value for name, value in options.items() if value is not None},
        user_params=user_params,
        resume=resume,
        overwrite=overwrite,
        n_type_inference_rows=type_rows,
        stop_event=stop_event,
    )

    with ExitStack() as stack:
        progress = stack.enter_context(open_progress(quiet or (predicts_to_stdout and sys.stdout.isatty())))
        received_signals = _install_signal_handlers(stop_event, stack)
        runner = open_runner(request, progress, stack)

        def report_status() -> None:
            progress.report_step_lazily(lambda: format_status_line(runner.compute_summary()))

        try:
            runner.run(on_progress=report_status)
        except BrokenPipeError:
            sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
            raise InputError(
                "The pipe of --predictions was closed, so the rows since the last checkpoint were not saved."
            ) from None

    summary = runner.compute_summary() | {
        "model": str(output),
        "seconds": round(time.perf_counter() - start_time, 3),
        "stopped": bool(received_signals),
    }
    summary_stream = sys.stderr if predicts_to_stdout else sys.stdout
    if json:
        print_json(summary | {"warnings": progress.warnings}, summary_stream)
    else:
        print(format_final_summary(summary, rejects), file=summary_stream)
    if received_signals:
        sys.exit(128 + received_signals[0])
    awaits_labels = bool(summary["pending"]) and runner.options.target in runner.reader.seen_names
    if not summary["rows"] and not awaits_labels:
        suggestion = suggest_choice(runner.options.target, runner.model.schema.names)
        raise InputError(f"No row had a usable label in the column {runner.options.target!r}. {suggestion}")


def _check_row_count(flag: str, value: int | None, *, minimum: int) -> None:
    if value is not None and not minimum <= value <= _MAX_ROW_COUNT:
        raise InputError(f"{flag} must be from {minimum} to {_MAX_ROW_COUNT:,}; got {value}.")


def _install_signal_handlers(stop_event: threading.Event, stack: ExitStack) -> list[int]:
    """Set `stop_event` on SIGINT or SIGTERM until `stack` closes. Return the list that gets the signal."""
    received_signals: list[int] = []

    def on_signal(signal_number: int, _: object) -> None:
        if received_signals:  # A second signal exits at once, without a final checkpoint.
            raise KeyboardInterrupt
        received_signals.append(signal_number)
        stop_event.set()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        previous_handler = signal.signal(signal_number, on_signal)
        stack.callback(signal.signal, signal_number, previous_handler)
    return received_signals
