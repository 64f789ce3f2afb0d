import datetime
import os
import sqlite3
import tempfile
import uuid
from contextlib import closing

import duckdb
import numpy as np
import polars as pl
import psycopg
import pytest


@pytest.fixture(autouse=True)
def spool_directory(tmp_path_factory, monkeypatch):
    """The directory of temporary files, so that a test can see which remain."""
    directory = tmp_path_factory.mktemp("spool")
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setattr("clearwood.utils.scratch._is_ram_backed", lambda _: False)
    return directory


@pytest.fixture(scope="session")
def loans():
    """A table on whose every column the label depends."""
    rng = np.random.default_rng(0)
    row_count = 3000
    income = rng.integers(0, 400, row_count) / 4
    age = rng.integers(18, 80, row_count)
    region = rng.choice(["north", "south", "São Paulo"], row_count)
    days = rng.integers(0, 300, row_count)
    score = (income > 50) * 1 + (age > 40) + (region == "north") + (days > 100)
    return pl.DataFrame(
        {
            "income": pl.Series(income).scatter(range(100), None),
            "age": pl.Series(age).scatter(range(5, row_count, 17), None),
            "region": pl.Series(region).scatter(range(3, row_count, 19), None),
            "opened": [datetime.date(2024, 1, 1) + datetime.timedelta(int(day)) for day in days],
            "risk": np.where(score > 2, "low", "high"),
        }
    )


@pytest.fixture
def parquet_path(loans, tmp_path):
    loans.write_parquet(tmp_path / "loans.parquet")
    return tmp_path / "loans.parquet"


@pytest.fixture
def sqlite_path(loans, tmp_path):
    path = tmp_path / "loans.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(
            "create table loans (income numeric, age int, region text, opened date, risk text)"
        )
        rows = loans.cast({"opened": pl.String}).rows()
        connection.executemany("insert into loans values (?, ?, ?, ?, ?)", rows)
    return path


@pytest.fixture
def duckdb_path(parquet_path):
    path = parquet_path.with_name("bank.duckdb")
    with duckdb.connect(path) as connection:
        connection.read_parquet(str(parquet_path)).create("loans")
    return path


@pytest.fixture
def postgresql_uri(loans):
    """The URI of a schema of its own with the table `loans`. The server ignores the password."""
    if "CLEARWOOD_TEST_POSTGRES" not in os.environ:
        pytest.skip("CLEARWOOD_TEST_POSTGRES is not set. .ci/with-postgres sets it.")
    options = psycopg.conninfo.conninfo_to_dict(os.environ["CLEARWOOD_TEST_POSTGRES"])
    schema = f"test_{uuid.uuid4().hex}"
    uri = "postgresql://{user}:hunter2@{host}:{port}/{dbname}".format(**options)
    uri += f"?options=-csearch_path%3D{schema}"
    with psycopg.connect(uri, autocommit=True) as connection:
        connection.execute(f"create schema {schema}")
        connection.execute(
            "create table loans (income numeric(6, 2), age bigint, region text, opened date, risk text)"
        )
        with connection.cursor().copy("copy loans from stdin") as copy:
            for row in loans.rows():
                copy.write_row(row)
        yield uri
        connection.execute(f"drop schema {schema} cascade")
