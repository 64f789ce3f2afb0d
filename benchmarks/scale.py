"""Out-of-core and distributed training, against Spark: python benchmarks/scale.py [SECTION ...].

The section hundred-million needs about 15 GB in the temporary directory. The section billion needs 60 GB, and
runs only if it is named.
"""

import argparse
import logging
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measurement import (
    CLEARWOOD_COMMAND,
    format_megabytes,
    format_with_ratio,
    measure_peak_memory,
    print_header,
    print_row,
    run_command,
    time_call,
    time_interleaved,
)

import clearwood as cw

DEPTH_10_PARAMS = {"max_depth": 10, "criterion": "gini", "pruning": "none"}
DEPTH_10_FLAGS = ("--max-depth", 10, "--criterion", "gini", "--pruning", "none")
WARMUP_ROWS = 100_000
SCAN_SCRIPT = """
import sys, pyarrow.parquet
for batch in pyarrow.parquet.ParquetFile(sys.argv[1]).iter_batches():
    pass
"""


class ProcessUsage(NamedTuple):
    seconds: float
    peak_bytes: int


@cache
def generate_dataset(directory, n_rows):
    """Write `n_rows` rows of Agrawal F7 to a Parquet file in `directory`, and return its path."""
    path = directory / f"{n_rows}.parquet"
    run_command(*CLEARWOOD_COMMAND, "generate", "agrawal", "--rows", n_rows, "--function", 7, "-o", path)
    return path


def measure_training(path, memory_limit, *flags):
    """Return the ProcessUsage of one run of `clearwood train` on `path`, with `memory_limit` and `flags`."""
    train_args = ("train", path, "--target", "class", "-o", path.with_name("model"))
    start_time = time.perf_counter()
    peak_bytes = measure_peak_memory(*CLEARWOOD_COMMAND, *train_args, "--memory-limit", memory_limit, *flags)
    return ProcessUsage(time.perf_counter() - start_time, peak_bytes)


def measure_median_training(directory, n_rows, memory_limit, *flags):
    """Call `measure_training` three times, and return the result with the median time."""
    # Compile the kernels. --work-dir makes even a small dataset train out of core.
    measure_training(generate_dataset(directory, WARMUP_ROWS), memory_limit, "--work-dir", directory, *flags)
    usages = [measure_training(generate_dataset(directory, n_rows), memory_limit, *flags) for _ in range(3)]
    return sorted(usages)[1]


@cache
def time_spark(directory):
    """Run spark_tree.py twice on 10 million rows, and return the seconds of the second process."""
    command = (sys.executable, Path(__file__).with_name("spark_tree.py"), generate_dataset(directory, 10**7))
    environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
    for _ in range(2):
        start_time = time.perf_counter()
        subprocess.check_output(command, stderr=subprocess.DEVNULL, env=environment)
    return time.perf_counter() - start_time


@contextmanager
def start_cluster(n_workers):
    """Yield a client of `n_workers` single-threaded Dask workers, configured as `--workers` does it."""
    from distributed import Client, LocalCluster

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, timeout=10, set_as_default=False, direct_to_workers=True) as client,
    ):
        yield client


def benchmark_ten_million_rows(directory):
    print_header("10M rows under 600 MB", "Time", "Peak memory", "Spark local[2]")
    for algorithm in ("auto", "sprint", "sliq"):
        usage = measure_median_training(directory, 10**7, "600MB", *DEPTH_10_FLAGS, "--algorithm", algorithm)
        print_row(
            algorithm,
            f"{usage.seconds:.1f} s",
            format_megabytes(usage.peak_bytes),
            format_with_ratio(time_spark(directory), usage.seconds),
        )


def benchmark_against_scan(directory, n_rows):
    """Compare whole processes: training under 600 MB, and only decoding the file with PyArrow."""
    print_header(f"{n_rows:,} rows under 600 MB", "PyArrow scan", "Training", "Peak memory")
    measure_training(generate_dataset(directory, WARMUP_ROWS), "600MB", "--work-dir", directory)
    path = generate_dataset(directory, n_rows)
    for title, flags in (("depth 10", DEPTH_10_FLAGS), ("all defaults", ())):
        scan_seconds = time_call(partial(run_command, sys.executable, "-c", SCAN_SCRIPT, path), n_repeats=3)
        usage = measure_training(path, "600MB", *flags)
        training = format_with_ratio(usage.seconds, scan_seconds)
        print_row(title, f"{scan_seconds:.1f} s", training, format_megabytes(usage.peak_bytes))


def write_continuous_table(path, n_rows, group_rows=10**6):
    """Write four float32 columns, and a class that depends on all of them and on noise."""
    rng = np.random.default_rng(0)
    schema = pa.schema([*((name, pa.float32()) for name in "abcd"), ("class", pa.int8())])
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=["class"]) as writer:
        for _ in range(n_rows // group_rows):
            a, b, c, d, noise = rng.random((5, group_rows), np.float32)
            labels = (a + 2 * b * c - d + 0.3 * noise > 0.6).astype(np.int8)
            writer.write_table(pa.table([a, b, c, d, labels], schema=schema))


@contextmanager
def sample_free_disk(directory):
    """Yield a list that receives the free bytes of the disk of `directory`, every second."""
    samples = [shutil.disk_usage(directory).free]
    is_finished = threading.Event()

    def sample_until_finished():
        while not is_finished.wait(1):
            samples.append(shutil.disk_usage(directory).free)

    threading.Thread(target=sample_until_finished).start()
    try:
        yield samples
    finally:
        is_finished.set()


def benchmark_billion_rows(directory):
    if shutil.disk_usage(directory).free < 60 * 10**9:
        sys.exit(f"The section billion needs 60 GB of free space in {directory}.")
    path = directory / "billion.parquet"
    write_continuous_table(path, 10**9)
    measure_training(generate_dataset(directory, WARMUP_ROWS), "2GB", "--work-dir", directory)
    with sample_free_disk(directory) as free_bytes:
        usage = measure_training(path, "2GB", *DEPTH_10_FLAGS)
    print_header("A billion rows under 2 GB", "Time", "Peak memory", "File", "Scratch space")
    sizes = (usage.peak_bytes, path.stat().st_size, free_bytes[0] - min(free_bytes))
    print_row("depth 10", f"{usage.seconds:.0f} s", *map(format_megabytes, sizes))


def benchmark_workers(directory):
    print_header("20M rows, start-up excluded", "One process on disk, 2 threads", "2 workers, 1 thread each")
    with start_cluster(n_workers=2) as client:
        trees = [
            cw.TreeClassifier(memory_limit="400MB", n_jobs=2, **DEPTH_10_PARAMS),
            cw.TreeClassifier(client=client, **DEPTH_10_PARAMS),
        ]
        for tree in trees:
            tree.fit(generate_dataset(directory, WARMUP_ROWS), "class")
        fits = [partial(tree.fit, generate_dataset(directory, 2 * 10**7), "class") for tree in trees]
        process_seconds, worker_seconds = time_interleaved(*fits, n_repeats=3, timeout_seconds=60)
    print_row("depth 10", f"{process_seconds:.1f} s", format_with_ratio(worker_seconds, process_seconds))


def benchmark_network_traffic(directory):
    """Print the pickled size of all calls to two shards, and of their results."""
    # No public interface reports the traffic, so this section alone imports an internal class.
    from clearwood.learners.batch.out_of_core.cluster import DaskShardPool

    original_run_each = DaskShardPool.run_each
    totals = []

    def run_and_count_bytes(pool, calls):
        results = original_run_each(pool, calls)
        totals[-1] += sum(len(pickle.dumps(message)) for message in (*calls, *results))
        return results

    with (
        start_cluster(n_workers=2) as client,
        mock.patch.object(DaskShardPool, "run_each", run_and_count_bytes),
    ):
        for n_rows in (2 * 10**6, 2 * 10**7):
            totals.append(0)
            cw.TreeClassifier(client=client, **DEPTH_10_PARAMS).fit(
                generate_dataset(directory, n_rows), "class"
            )
    print_header("Bytes through the driver", "2M rows", "20M rows")
    print_row(
        "depth 10", format_megabytes(totals[0]), format_with_ratio(totals[1] / 1e6, totals[0] / 1e6, "MB")
    )


SECTIONS = {
    "ten-million": benchmark_ten_million_rows,
    "workers": benchmark_workers,
    "traffic": benchmark_network_traffic,
    "twenty-million": partial(benchmark_against_scan, n_rows=2 * 10**7),
    "hundred-million": partial(benchmark_against_scan, n_rows=10**8),
    "billion": benchmark_billion_rows,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS)[:-1], help=", ".join(SECTIONS))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for section in args.sections:
            SECTIONS[section](Path(directory))


if __name__ == "__main__":
    main()
