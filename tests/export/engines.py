"""Databases behind one interface. Each session's time zone is not UTC, and text ignores case if it can."""

import datetime as dt
import os
import shutil
import sqlite3
import sys

import duckdb
import polars as pl
import pytest

TABLE = "order"  # a keyword, so that it must be quoted
TIME_ZONE = "Asia/Tokyo"


def convert_durations_to_seconds(X):
    return X.with_columns(pl.col(pl.Duration).dt.total_microseconds() / 1e6)


class Engine:
    dialect = None
    name_quote = '"'
    # The SQL type of each Polars type's name. ZonedDatetime is a Datetime with a time zone.
    types = {  # noqa: RUF012
        "Float64": "double precision",
        "Int64": "bigint",
        "UInt32": "bigint",
        "UInt64": "decimal(20, 0)",
        "Boolean": "boolean",
        "String": "text",
        "Date": "date",
        "Datetime": "timestamp",
        "ZonedDatetime": "timestamptz",
        "Time": "time",
        "Duration": "interval",
    }

    def quote_name(self, name):
        return self.name_quote + name.replace(self.name_quote, self.name_quote * 2) + self.name_quote

    def to_storable(self, X):
        """Return `X` without the values that the engine has no type for."""
        return X

    def create_table(self, X, **sql_types):
        """Replace TABLE by the rows of `X`. `sql_types` overrides the types of some columns."""
        definitions = []
        for name, dtype in X.schema.items():
            type_name = "ZonedDatetime" if getattr(dtype, "time_zone", None) else type(dtype).__name__
            definitions.append(f"{self.quote_name(name)} {sql_types.get(name, self.types[type_name])}")
        table = self.quote_name(TABLE)
        self.fetch_rows(f"DROP TABLE IF EXISTS {table}")
        self.load_table(table, ", ".join(definitions), X)

    def execute(self, query):
        """Return the names of the result's columns, and its rows."""
        cursor = self.connection.cursor()
        cursor.execute(query)
        if cursor.description is None:
            return [], []
        return [column[0] for column in cursor.description], list(cursor.fetchall())

    def fetch_rows(self, query):
        return self.execute(query)[1]

    def explain(self, query):
        """Return the optimized plan, with its constants, as text."""
        return str(self.fetch_rows(f"EXPLAIN {query}"))

    def close(self):
        self.connection.close()


class SQLite(Engine):
    dialect = "sqlite"
    types = Engine.types | {"String": "text COLLATE NOCASE"}

    def __init__(self, _directory):
        self.connection = sqlite3.connect(":memory:", autocommit=True)

    def load_table(self, table, definitions, X):
        rows = [
            [value.isoformat() if isinstance(value, dt.date | dt.time) else value for value in row]
            for row in convert_durations_to_seconds(X).rows()
        ]
        self.connection.execute(f"CREATE TABLE {table} ({definitions})")
        self.connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * X.width)})", rows)

    def explain(self, query):
        return str([row[:-1] for row in self.fetch_rows(f"EXPLAIN {query}")])  # without the comments


class DuckDB(Engine):
    dialect = "duckdb"
    types = Engine.types | {"String": "text COLLATE NOCASE", "UInt64": "ubigint"}

    def __init__(self, _directory):
        self.connection = duckdb.connect()
        self.connection.execute(f"SET GLOBAL TimeZone = '{TIME_ZONE}'")

    def load_table(self, table, definitions, X):
        self.connection.register("frame", X.to_arrow())
        self.connection.execute(f"CREATE TABLE {table} ({definitions}); INSERT INTO {table} FROM frame")

    def explain(self, query):
        # EXPLAIN would show aliases in place of expressions.
        cursor = self.connection.execute("SELECT json_serialize_plan(?, optimize := true)", [query])
        return cursor.fetchall()[0][0]


class PostgreSQL(Engine):
    dialect = "postgres"

    def __init__(self, _directory):
        if "CLEARWOOD_TEST_POSTGRES" not in os.environ:
            pytest.skip("CLEARWOOD_TEST_POSTGRES is not set. .ci/with-postgres sets it.")
        self.connection = pytest.importorskip("psycopg").connect(
            os.environ["CLEARWOOD_TEST_POSTGRES"], client_encoding="utf8", autocommit=True
        )
        self.connection.execute(f"SET jit = off; SET TIME ZONE '{TIME_ZONE}'; SET search_path = pg_temp")

    def load_table(self, table, definitions, X):
        self.connection.execute(f"CREATE TABLE {table} ({definitions})")
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in X.rows():
                copy.write_row(row)

    def explain(self, query):
        # The root is left out, since EXPLAIN expands each of its references to a child's output.
        return str(self.fetch_rows(f"EXPLAIN (VERBOSE, FORMAT JSON) {query}")[0][0][0]["Plan"].get("Plans"))


class MariaDB(Engine):
    dialect = "mysql"
    name_quote = "`"
    types = Engine.types | {
        "UInt64": "bigint unsigned",
        "Datetime": "datetime(6)",
        "ZonedDatetime": "datetime(6)",
        "Time": "time(6)",
        "Duration": "double",
    }

    def __init__(self, _directory):
        if "CLEARWOOD_TEST_MYSQL" not in os.environ:
            pytest.skip("CLEARWOOD_TEST_MYSQL is not set. .ci/with-mariadb sets it.")
        options = dict(item.split("=") for item in os.environ["CLEARWOOD_TEST_MYSQL"].split())
        options["port"] = int(options["port"])
        self.connection = pytest.importorskip("pymysql").connect(**options, autocommit=True)
        self.database = f"clearwood_{os.getpid()}"
        self.execute(f"CREATE DATABASE {self.database} CHARACTER SET utf8mb4")
        self.execute(f"USE {self.database}")
        self.execute("SET time_zone = '+09:00'")

    def to_storable(self, X):
        return X.with_columns(pl.col(pl.Float64).fill_nan(None).clip(-sys.float_info.max, sys.float_info.max))

    def load_table(self, table, definitions, X):
        self.execute(f"CREATE TABLE {table} ({definitions})")
        # The driver drops a datetime's zone, so the rows are written in a UTC session.
        self.execute("SET time_zone = '+00:00'")
        statement = f"INSERT INTO {table} VALUES ({', '.join(['%s'] * X.width)})"
        self.connection.cursor().executemany(statement, convert_durations_to_seconds(X).rows())
        self.execute("SET time_zone = '+09:00'")

    def explain(self, query):
        self.execute(f"EXPLAIN EXTENDED {query}")
        return str(self.fetch_rows("SHOW WARNINGS"))

    def close(self):
        self.execute(f"DROP DATABASE {self.database}")
        super().close()


class Spark(Engine):
    dialect = "spark"
    name_quote = "`"
    types = Engine.types | {
        "Float64": "double",
        "String": "string",
        "Datetime": "timestamp_ntz",
        "ZonedDatetime": "timestamp",
        "Time": "string",
        "Duration": "double",
    }

    def __init__(self, directory):
        if not shutil.which("java"):
            pytest.skip("Spark needs Java.")
        builder = pytest.importorskip("pyspark.sql").SparkSession.builder
        self.directory = directory
        self.table_count = 0
        options = {
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.session.timeZone": TIME_ZONE,
            "spark.sql.warehouse.dir": str(directory / "warehouse"),
        }
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
            self.session = builder.master("local[1]").config(map=options).getOrCreate()

    def load_table(self, table, definitions, X):
        self.table_count += 1
        path = self.directory / f"{self.table_count}.parquet"
        X = convert_durations_to_seconds(X).with_columns(pl.col(pl.Time).dt.to_string("%H:%M:%S%.6f"))
        X.cast({pl.UInt64: pl.Decimal(20, 0)}).write_parquet(path)
        self.execute(f"CREATE TABLE {table} ({definitions}) USING parquet LOCATION '{path}'")

    def execute(self, query):
        frame = self.session.sql(query)
        return frame.columns, list(map(tuple, frame.collect()))

    def close(self):
        self.session.stop()
