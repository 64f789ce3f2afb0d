"""Training from remote sources, against a local Parquet file: python benchmarks/sources.py [SOURCE ...].

Each server runs on 127.0.0.1 and shares the machine's cores. The target is a peak of 600 MB, and at most the
time to fetch the rows with the bare library plus 1.3 times the time to train on the local file.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from measurement import (
    CLEARWOOD_COMMAND,
    format_megabytes,
    measure_peak_memory,
    print_header,
    print_row,
    run_command,
    time_interleaved,
)
from scale import generate_dataset

MEMORY_LIMIT = "600MB"
LOCAL_TIME_FACTOR = 1.3
S3_FETCH_SCRIPT = """
from obstore.store import S3Store
for chunk in S3Store("benchmark", client_options={"allow_http": True}).get("table.parquet").stream():
    pass
"""
POSTGRESQL_QUERY = "select * from benchmark"
POSTGRESQL_FETCH_SCRIPT = """
from adbc_driver_postgresql import dbapi
with dbapi.connect({uri!r}) as connection, connection.cursor() as cursor:
    cursor.execute({query!r})
    for batch in cursor.fetch_record_batch():
        pass
"""
WITH_POSTGRES = Path(__file__).parents[1] / ".ci" / "with-postgres"


class RemoteSource(NamedTuple):
    train_args: tuple  # the arguments of `clearwood train` that name the data
    fetch_script: str  # a program that fetches all rows with the bare library


def wait_for_port(port, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"No server is listening on port {port}.")


@contextmanager
def serve_from_s3(path):
    """Yield the Parquet file `path` as an object on moto's S3 server."""
    import boto3

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            wait_for_port(port)
            client = boto3.client("s3", endpoint_url=environment["AWS_ENDPOINT_URL"])
            client.create_bucket(Bucket="benchmark")
            client.upload_file(str(path), "benchmark", "table.parquet")
            yield RemoteSource(("s3://benchmark/table.parquet",), S3_FETCH_SCRIPT)
        finally:
            server.terminate()


@contextmanager
def serve_from_postgresql(path):
    """Yield the rows of the Parquet file `path` as a table of a temporary PostgreSQL server."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from adbc_driver_postgresql import dbapi

    # The server runs until its command's stdin is closed.
    command = [WITH_POSTGRES, "sh", "-c", 'echo "$CLEARWOOD_TEST_POSTGRES"; cat']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        options = dict(item.split("=") for item in server.stdout.readline().split())
        uri = "postgresql://{user}@{host}:{port}/{dbname}".format(**options)
        parquet = pq.ParquetFile(path)
        with dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
            rows = pa.RecordBatchReader.from_batches(parquet.schema_arrow, parquet.iter_batches())
            cursor.adbc_ingest("benchmark", rows)
            # Otherwise the first query, and background writes during it, would finish the load.
            cursor.executescript("vacuum freeze benchmark")
            cursor.executescript("checkpoint")
        fetch_script = POSTGRESQL_FETCH_SCRIPT.format(uri=uri, query=POSTGRESQL_QUERY)
        yield RemoteSource((uri, "--query", POSTGRESQL_QUERY), fetch_script)


def measure_training_memory(data_args, output_directory):
    """Run `clearwood train` on `data_args`, and return its peak resident bytes."""
    flags = ("--target", "class", "--memory-limit", MEMORY_LIMIT, "-o", output_directory / "model")
    return measure_peak_memory(*CLEARWOOD_COMMAND, "train", *data_args, *flags)


def compare_with_local_file(name, source, path, n_repeats):
    peaks = {}

    def train(*data_args):
        peak_bytes = measure_training_memory(data_args, path.parent)
        peaks[data_args] = max(peak_bytes, peaks.get(data_args, 0))

    local_seconds, fetch_seconds, remote_seconds = time_interleaved(
        lambda: train(path),
        lambda: run_command(sys.executable, "-c", source.fetch_script),
        lambda: train(*source.train_args),
        n_repeats=n_repeats,
        timeout_seconds=300,
    )
    target_seconds = fetch_seconds + LOCAL_TIME_FACTOR * local_seconds
    durations = (local_seconds, fetch_seconds, target_seconds, remote_seconds)
    print_row(
        name, *(f"{seconds:.1f} s" for seconds in durations), format_megabytes(peaks[source.train_args])
    )


SOURCES = {"postgresql": serve_from_postgresql, "s3": serve_from_s3}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", choices=SOURCES, help="The default is all of them.")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = generate_dataset(Path(directory), args.rows)
        measure_training_memory([path], path.parent)  # This compiles the kernels.
        print_header("Source", "Local Parquet", "Bare fetch", "Target", "Training", "Peak memory")
        for name in args.sources or SOURCES:
            with SOURCES[name](path) as source:
                compare_with_local_file(name, source, path, args.repeats)


if __name__ == "__main__":
    main()
