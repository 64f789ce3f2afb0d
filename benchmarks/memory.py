"""Peak memory on datasets that are large because of long text, many columns or many classes."""

import gzip
import multiprocessing
import re
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse
from measurement import (
    CLEARWOOD_COMMAND,
    format_megabytes,
    measure_memory_growth,
    measure_peak_memory,
    print_header,
    print_row,
    run_command,
)

import clearwood as cw

MEMORY_LIMIT = "500MB"


def make_numeric_table(n_rows, n_columns, n_classes=2):
    X = np.random.default_rng(0).random((n_rows, n_columns), np.float32).round(3)
    labels = (X[:, 0] * n_classes).astype(int) % n_classes
    return pl.from_numpy(X).with_columns(y=labels)


def make_text_table(n_rows, text_bytes):
    """Return five numeric columns, and a column "note" of distinct strings of about `text_bytes` each."""
    note = "Ticket " + pl.int_range(n_rows).cast(str) + " " + "lorem ipsum " * (text_bytes // 12)
    return make_numeric_table(n_rows, n_columns=5).with_columns(note=note)


def benchmark_command(title, *args):
    """Print the peak memory and the time of `clearwood` with `args`."""
    start_time = time.perf_counter()
    peak_bytes = measure_peak_memory(*CLEARWOOD_COMMAND, *args)
    print_row(title, format_megabytes(peak_bytes), f"{time.perf_counter() - start_time:.1f} s")


def benchmark_fit(input_type, directory):
    """Print the memory growth during a fit in Python. `input_type` is "lazy" or "sparse"."""
    if input_type == "lazy":
        X = pl.scan_parquet(directory / "numbers.parquet")
        y = "y"
    else:
        X = scipy.sparse.random_array((200_000, 1000), density=0.005, format="csr", rng=0)
        y = np.arange(200_000) % 2
    warnings.simplefilter("ignore", cw.DataNotice)  # The label is a function of one column.
    tree = cw.TreeClassifier(memory_limit="300MB", max_depth=6, pruning="none")
    # Load the compiled kernels before the measurement.
    cw.TreeClassifier(work_dir=directory / input_type).fit(make_numeric_table(100, n_columns=2), "y")
    print_row(input_type, format_megabytes(measure_memory_growth(lambda: tree.fit(X, y))))


def find_suggested_limit(*args):
    """Return the limit that `clearwood` with `args` suggests if it rejects MEMORY_LIMIT, or MEMORY_LIMIT."""
    command = [*CLEARWOOD_COMMAND, *map(str, args), "--memory-limit", MEMORY_LIMIT]
    stderr = subprocess.run(command, capture_output=True, text=True).stderr
    match = re.search(r"The minimum is (\d+MB)", stderr)
    return match[1] if match else MEMORY_LIMIT


def write_datasets(directory):
    text_table = make_text_table(150_000, text_bytes=4000)
    text_table.write_csv(directory / "notes.csv")
    text_table.write_parquet(directory / "notes.parquet")
    with (
        (directory / "notes.csv").open("rb") as source,
        gzip.open(directory / "notes.csv.gz", "wb", compresslevel=1) as destination,
    ):
        shutil.copyfileobj(source, destination)
    make_text_table(300_000, text_bytes=500).write_parquet(directory / "short notes.parquet")
    make_numeric_table(20_000, n_columns=4000).write_parquet(directory / "wide.parquet")
    make_numeric_table(200_000, n_columns=10, n_classes=1000).write_csv(directory / "classes.csv")
    make_numeric_table(5_000_000, n_columns=20).write_parquet(directory / "numbers.parquet")
    numeric_table = make_numeric_table(8_000_000, n_columns=12)
    numeric_table.write_ipc(directory / "one batch.arrow", record_batch_size=numeric_table.height)


def run_benchmarks(directory):
    write_datasets(directory)
    model_path = directory / "model.cw"
    output_path = directory / "output.csv"
    train_args = ("train", "--target", "y", "--max-depth", 6, "-o", model_path)

    # A first run compiles in a subprocess, which is outside the limit.
    run_command(*CLEARWOOD_COMMAND, *train_args, directory / "notes.parquet", "--memory-limit", MEMORY_LIMIT)
    print_header(f"With --memory-limit {MEMORY_LIMIT}", "Peak", "Time")
    for name in ("short notes.parquet", "notes.csv", "notes.csv.gz", "notes.parquet"):
        benchmark_command(f"train {name}", *train_args, directory / name, "--memory-limit", MEMORY_LIMIT)
    stream_args = ("stream", directory / "classes.csv", "--target", "y", "-o", directory / "stream.cw")
    benchmark_command("stream, 1,000 classes", *stream_args, "--memory-limit", MEMORY_LIMIT)

    print_header("With no limit", "Peak", "Time")
    for name in ("notes.csv", "notes.csv.gz", "notes.parquet"):
        data_path = directory / name
        predict_args = ("predict", model_path, data_path, "--keep", "note", "-o", output_path)
        benchmark_command(f"sample {name}", "sample", data_path, "--rows", 100, "-o", output_path)
        benchmark_command(f"inspect {name}", "inspect", data_path)
        benchmark_command(f"predict --keep {name}", *predict_args)
        benchmark_command(f"evaluate {name}", "evaluate", model_path, data_path)

    print_header("At the limit that the error message suggests", "Peak", "Time")
    for name in ("one batch.arrow", "wide.parquet"):
        limit = find_suggested_limit(*train_args, directory / name)
        benchmark_command(f"train {name} at {limit}", *train_args, directory / name, "--memory-limit", limit)

    print_header('With memory_limit="300MB"', "Growth")
    spawn_context = multiprocessing.get_context("spawn")
    for input_type in ("lazy", "sparse"):
        # A new process has no freed memory for the fit to reuse.
        process = spawn_context.Process(target=benchmark_fit, args=(input_type, directory))
        process.start()
        process.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmarks(Path(temporary_directory))
