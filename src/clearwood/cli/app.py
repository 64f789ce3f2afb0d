"""The entry point, which converts each expected exception to one message and an exit code."""

import gc
import io
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from cyclopts import App, Parameter

from clearwood.exceptions import InputError, Terminated, to_flag_syntax
from clearwood.utils.jit_deferral import deferral
from clearwood.utils.version import __version__

app = App(
    name="clearwood",
    help="Classifiers that people can read and audit.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_none",
)
_COMMAND_SUMMARIES = {
    "train": "Train a model on a table, and save it.",
    "stream": "Learn online from a file or a pipe: predict each row, then train on it.",
    "predict": "Predict the class of each row of a table.",
    "show": "Print a model, with its feature importances.",
    "explain": "Explain the prediction for a row.",
    "rules": "List a tree's rules, with their precision, lift, recall and SQL.",
    "evaluate": "Compute a model's metrics on a test set.",
    "edit": "Edit a tree: set splits, prune, regrow, round thresholds or refit its leaves.",
    "compare": "Compare methods by cross-validation on the same folds.",
    "drift": "Measure how far a table has drifted from a model's training rows.",
    "diff": "Compare two models' predictions, metrics and splits on the same rows.",
    "report": "Write an HTML report on a model.",
    "export": "Export a model as SQL, ONNX, PMML, rules, JSON or a diagram.",
    "inspect": "Show a table's column types and missing values, or write its schema file.",
    "sample": "Draw a sample of a table, or make a train/test split.",
    "generate": "Generate a synthetic dataset of any size.",
    "compile": "Compile every kernel once, as for a container image.",
}
# These commands train nothing, so a small job needs no compiled kernel.
_DEFERRING_COMMANDS = {
    *("predict", "show", "explain", "rules", "evaluate", "drift", "diff", "report", "export"),
    *("inspect", "sample", "generate"),
}
# Each command is registered by its import path, so that only the one that runs is imported.
for _name, _summary in _COMMAND_SUMMARIES.items():
    app.command(f"clearwood.cli.commands.{_name}:{_name}", name=_name, help=_summary)


def main() -> None:
    """Run the command in `sys.argv`."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Nothing here needs BLAS, whose idle threads spin.
    signal.signal(signal.SIGTERM, _raise_terminated)  # Unwinding the stack removes partial files.
    _configure_standard_streams()
    try:
        app(sys.argv[1:])
        sys.stdout.flush()
    except InputError as error:
        _exit_with_error(to_flag_syntax(str(error)))
    except BrokenPipeError:  # The reading process, such as `head`, needs no more output.
        os._exit(0)
    except OSError as error:
        if error.filename:
            _exit_with_error(f"{error.filename}: {error.strerror}.")
        _exit_with_error(f"{error.strerror or error}.")
    except MemoryError:
        _exit_with_error("out of memory. `clearwood train --memory-limit` trains a tree on disk.")
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr, flush=True)
        os._exit(128 + signal.SIGINT)  # sys.exit would wait for the kernels that other threads are running.


def run() -> None:
    """Call `main` in a dedicated process. Limit garbage collection, which takes a third of a short run."""
    gc.set_threshold(200_000, 20, 100)
    if _DEFERRING_COMMANDS.intersection(sys.argv[1:2]):
        deferral.start()
    try:
        main()
    finally:
        gc.freeze()


def _configure_standard_streams() -> None:
    """Replace a closed stream with the null device, and escape characters that cannot be encoded."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None:
            # This also takes the free descriptor, which a model or a table would otherwise get.
            setattr(sys, name, Path(os.devnull).open(mode, encoding="utf-8"))  # noqa: SIM115
        elif mode == "w" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _raise_terminated(*_: object) -> NoReturn:
    raise Terminated


def _exit_with_error(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)
