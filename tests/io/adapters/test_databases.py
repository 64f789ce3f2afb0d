import copy
import datetime
import json
import os
import pickle
import socket
import socketserver
import sqlite3
import sys
import threading
import traceback
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import polars as pl
import psycopg
import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi as adbc
from helpers import fit_tree_json
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import clearwood as cw
from clearwood.io.adapters.cursors import to_arrow_array
from clearwood.io.adapters.spooling import spool_batches

QUERY = "select * from loans"


@pytest.fixture(params=["postgresql", "sqlite", "duckdb"])
def uri(request):
    if request.param == "postgresql":
        return request.getfixturevalue("postgresql_uri")
    return f"{request.param}:///{request.getfixturevalue(f'{request.param}_path')}"


@pytest.fixture(params=["adbc", "psycopg", "psycopg-autocommit-dicts", "sqlite", "duckdb"])
def connection(request):
    get_fixture = request.getfixturevalue
    connectors = {
        "adbc": lambda: adbc.connect(get_fixture("postgresql_uri")),
        "psycopg": lambda: psycopg.connect(get_fixture("postgresql_uri")),
        "psycopg-autocommit-dicts": lambda: psycopg.connect(
            get_fixture("postgresql_uri"), autocommit=True, row_factory=psycopg.rows.dict_row
        ),
        "sqlite": lambda: sqlite3.connect(get_fixture("sqlite_path")),
        "duckdb": lambda: duckdb.connect(get_fixture("duckdb_path")),
    }
    with closing(connectors[request.param]()) as opened:
        yield opened


def test_uri_gives_same_tree_as_file(uri, parquet_path, spool_directory):
    expected = fit_tree_json(parquet_path, "risk")
    assert all(name in expected for name in ("income", "age", "north", "2024-"))
    assert fit_tree_json(cw.Source(uri, query=QUERY), "risk") == expected
    assert not list(spool_directory.iterdir())


def test_connection_gives_same_tree_as_file_and_stays_open(connection, parquet_path):
    source = cw.Source(connection, query=QUERY)
    tree = cw.TreeClassifier().fit(source, "risk")
    assert tree.export("json") == fit_tree_json(parquet_path, "risk")
    assert (tree.predict(source) == tree.predict(parquet_path)).all()


def test_mariadb_connection():
    if "CLEARWOOD_TEST_MYSQL" not in os.environ:
        pytest.skip("CLEARWOOD_TEST_MYSQL is not set. .ci/with-mariadb sets it.")
    options = dict(item.split("=") for item in os.environ["CLEARWOOD_TEST_MYSQL"].split())
    with pytest.importorskip("pymysql").connect(**options | {"port": int(options["port"])}) as connection:
        query = "select 1.50 as price, 'a' as grade, date '2024-01-31' as day"
        assert cw.read_table(connection, query=query).rows() == [(1.5, "a", datetime.date(2024, 1, 31))]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize(
    "args",
    [
        "predict model.cw DATA --proba --keep age",
        "evaluate model.cw DATA --by region --json",
        "rules model.cw DATA",
        "sample DATA --rows 20 --seed 1",
        "edit model.cw DATA --split 0:income<=30 --refit --json",
        "drift model.cw DATA --json",
        "diff model.cw model.cw DATA --json",
    ],
)
def test_command_output_matches_file(cli, args, uri, parquet_path, spool_directory):
    cw.TreeClassifier(max_depth=3).fit(parquet_path, "risk").save("model.cw")
    expected = cli(*[parquet_path if arg == "DATA" else arg for arg in args.split()])
    result = cli(*[uri if arg == "DATA" else arg for arg in args.split()], "--query", QUERY)
    assert (result.code, expected.code) == (0, 0), result.err
    assert result.out == expected.out
    assert not list(spool_directory.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "args",
    [
        "train",
        "train --method trie",
        "train --method stream",
        "train --work-dir scratch",
        "train --validation loans.parquet",
        "train --workers 2",
        "stream",
    ],
)
def test_training_command_matches_file(cli, args, sqlite_path, parquet_path):
    command, *flags = args.split()
    assert cli(command, parquet_path, *flags, "-t", "risk", "-o", "file.cw").code == 0
    result = cli(command, sqlite_path, "--query", QUERY, *flags, "-t", "risk", "-o", "query.cw")
    assert result.code == 0, result.err
    expected = cw.load("file.cw").predict_proba(parquet_path)
    assert (cw.load("query.cw").predict_proba(parquet_path) == expected).all()


@pytest.mark.slow
def test_resumed_stream_learns_only_new_rows(cli, sqlite_path):
    args = ["stream", sqlite_path, "-t", "risk", "-o", "model.cw", "--resume", "--json", "--query"]
    for limit in (2000, 2000, 3000):
        result = cli(*args, f"{QUERY} limit {limit}")
        assert result.code == 0, result.err
        assert json.loads(result.out)["rows"] == limit


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize(
    "call",
    [
        lambda tree, source: cw.TreeClassifier().fit(source, "risk"),
        lambda tree, source: tree.with_split(0, source, "risk", column="region", categories=["north"]),
        lambda tree, source: tree.report(os.devnull, source, "risk"),
        lambda tree, source: cw.compare({"tree": tree}, source, "risk", folds=2),
        lambda tree, source: cw.sample(source, rows=10),
        lambda tree, source: cw.diff_models(tree, tree, source, "risk"),
    ],
)
def test_query_runs_once_per_call(call, sqlite_path, loans):
    tree = cw.TreeClassifier(max_depth=1).fit(loans, "risk")
    statements = []
    with closing(sqlite3.connect(sqlite_path)) as connection:
        connection.set_trace_callback(statements.append)
        call(tree, cw.Source(connection, query=QUERY))
    assert statements.count(QUERY) == 1


def test_source_reads_current_rows(sqlite_path):
    with closing(sqlite3.connect(sqlite_path)) as connection:
        source = cw.Source(connection, query=QUERY)
        assert cw.read_table(source).height == 3000
        connection.execute("delete from loans where rowid > 10")
        assert cw.read_table(source).height == 10


def test_empty_result(uri, loans):
    source = cw.Source(uri, query=f"{QUERY} where age < 0")
    with pytest.raises(cw.InputError, match=r"the query result has .* no rows"):
        cw.TreeClassifier().fit(source, "risk")
    assert len(cw.TreeClassifier().fit(loans, "risk").predict(source)) == 0
    assert cw.read_table(source).columns == loans.columns


@pytest.mark.parametrize("template", ["{};", "-- why\n/* how */ {} -- what", "{}; -- done\n"])
def test_query_may_have_comments_and_semicolon(uri, template):
    assert cw.read_table(uri, query=template.format(QUERY)).height == 3000


_TYPED_COLUMNS = """
    1.50::numeric(5, 2) as price, 9007199254740993::numeric(20, 0) as total, true as is_open,
    timestamptz '2024-01-01 12:00+02' as instant, timestamp '2024-01-01 12:00' as local_time,
    time '12:30' as clock, interval '2 days 3 seconds' as delay, 'sad'::mood as mood,
    '354d434d-3121-4152-99d5-1c942feded25'::uuid as key, '{"a": 1}'::json as document
"""
_TYPED_ROW = {
    "price": 1.5,
    "total": 9007199254740993,
    "is_open": True,
    "instant": datetime.datetime(2024, 1, 1, 10, tzinfo=datetime.UTC),
    "local_time": datetime.datetime(2024, 1, 1, 12),
    "clock": datetime.time(12, 30),
    "delay": datetime.timedelta(2, 3),
    "mood": "sad",
    "key": "354d434d-3121-4152-99d5-1c942feded25",
    "document": '{"a": 1}',
}


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize("connection", ["adbc", "psycopg", "duckdb"], indirect=True)
def test_type_mapping(connection):
    connection.execute("create type mood as enum ('happy', 'sad')")
    query = f"select * from (values (1), (2)) t(n) left join (select {_TYPED_COLUMNS}) u on n = 2 order by n"
    rows = cw.read_table(connection, query=query).drop("n").to_dicts()
    assert rows == [dict.fromkeys(_TYPED_ROW), _TYPED_ROW]


@pytest.mark.parametrize("connection", ["adbc", "duckdb"], indirect=True)
def test_infinite_dates_are_missing(connection):
    values = "(values ('infinity'), ('-infinity'), ('9999-12-31')) t(x)"
    frame = cw.read_table(connection, query=f"select x::date as day, x::timestamp as instant from {values}")
    assert frame.rows() == [(None, None)] * 2 + [(datetime.date.max, datetime.datetime(9999, 12, 31))]


@pytest.mark.parametrize("expression", ["'1.5'::money", "'10.0.0.1'::inet"])
def test_unmapped_postgresql_type_warns(postgresql_uri, expression):
    with pytest.warns(cw.DataNotice, match="Column 'x' has the type .* Cast it"):
        cw.read_table(postgresql_uri, query=f"select {expression} as x")


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
def test_sqlite_types_that_change_after_first_batch_read_as_csv(tmp_path):
    rows = [(None, 1, 1, 1)] * 500 + [("a", 2.5, "", "x")] * 500 + [(None, 3, 3, 3)] * 500
    frame = pl.DataFrame(
        [[str(value or "") or None for value in row] for row in rows], orient="row", infer_schema_length=None
    )
    frame.write_csv(tmp_path / "mixed.csv")
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"create table mixed ({', '.join(frame.columns)})")
        connection.executemany("insert into mixed values (?, ?, ?, ?)", rows)
        source = cw.Source(connection, query="select * from mixed")
        result = cw.read_table(source)
        assert fit_tree_json(source, "column_3") == fit_tree_json(tmp_path / "mixed.csv", "column_3")
    assert_frame_equal(result, cw.read_table(tmp_path / "mixed.csv"))


@given(
    st.lists(
        st.lists(st.sampled_from([None, 1, -7, 2.5, 3.0, "a", "1", b"b"]), min_size=1), min_size=1, max_size=5
    )
)
def test_spool_is_invariant_to_batching(chunks):
    resolved = spool_batches((pa.record_batch({"x": to_arrow_array(chunk)}) for chunk in chunks), "rows")
    with resolved.resources:
        spooled = pa.ipc.open_stream(resolved.files[0].path.read_bytes()).read_all()
    assert spooled["x"].combine_chunks() == to_arrow_array([value for chunk in chunks for value in chunk])


@pytest.mark.parametrize(
    "query",
    [
        "delete from loans",
        "delete from loans returning *",
        "select 1; delete from loans",
        "with gone as (delete from loans returning *) select * from gone",
        "with one as (select 1) delete from loans returning *",
        "select * into copied from loans",
        "select 1; copy loans to 'copied.csv'",
    ],
)
def test_query_cannot_write(uri, query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(cw.InputError):
        cw.read_table(uri, query=query)
    assert cw.read_table(uri, query=QUERY).height == 3000
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


@pytest.mark.parametrize("connection", ["psycopg-autocommit-dicts", "sqlite", "duckdb"], indirect=True)
def test_query_cannot_write_through_connection(connection):
    for query in ("select 1; delete from loans", "with one as (select 1) delete from loans returning *"):
        with pytest.raises(cw.InputError):
            cw.read_table(connection, query=query)
    assert cw.read_table(connection, query=QUERY).height == 3000
    connection.execute("delete from loans")  # The connection itself is still writable.


def test_duckdb_pivot(duckdb_path):
    assert cw.read_table(duckdb_path, query="pivot loans on risk using count(*) group by region").shape == (
        4,
        3,
    )


@pytest.mark.parametrize("location", ["sqlite:///absent.db", "duckdb:///absent.db", "absent.db"])
def test_absent_database_is_not_created(cli, location):
    result = cli("inspect", location, "--query", QUERY)
    assert result.code == 1
    assert "no database file absent.db" in result.err or "existing SQLite or DuckDB file" in result.err
    assert not list(Path().iterdir())


def test_output_cannot_overwrite_database(cli, sqlite_path):
    content = sqlite_path.read_bytes()
    for location in (sqlite_path, f"sqlite:///{sqlite_path}"):
        assert cli("sample", location, "--query", QUERY, "--rows", 1, "-o", sqlite_path).code == 1
    assert sqlite_path.read_bytes() == content


def test_database_file_needs_query(cli, sqlite_path, duckdb_path):
    assert "is a SQLite database. A database needs a query" in cli("inspect", sqlite_path).err
    assert "is a DuckDB database. A database needs a query" in cli("inspect", duckdb_path).err


def test_connection_string_without_query_hides_password(cli):
    assert (
        cli("inspect", "password=hunter2 dbname=bank").err
        == "Error: There is no file password=*** dbname=bank.\n"
    )


def test_pickled_source_has_no_password():
    source = cw.Source("postgresql://ann:hunter2@127.0.0.1/db?password=hunter2&sslmode=require", query=QUERY)
    expected = cw.Source("postgresql://ann@127.0.0.1/db?sslmode=require", query=QUERY)
    assert pickle.loads(pickle.dumps(source)) == expected
    assert copy.deepcopy(source) == source


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("postgresql://ann:two words@127.0.0.1/db", "postgresql://ann@127.0.0.1/db"),
        ("postgresql://ann:a?b=c@127.0.0.1/db", "postgresql://ann@127.0.0.1/db"),
        ("postgresql://ann:a@b/c@127.0.0.1/db", "postgresql://ann@127.0.0.1/db"),
        ("postgresql://ann@server:hunter2@127.0.0.1/db", "postgresql://ann@server@127.0.0.1/db"),
        ("postgresql://127.0.0.1/db?password=a;b c", "postgresql://127.0.0.1/db"),
        ("postgresql://127.0.0.1:5432/db?user=ann@server", "postgresql://127.0.0.1:5432/db?user=ann@server"),
    ],
)
def test_password_with_unescaped_characters_is_left_out_of_repr_and_pickle(uri, expected):
    source = cw.Source(uri, query=QUERY)
    assert pickle.loads(pickle.dumps(source)).path == expected
    assert repr(source) == repr(cw.Source(expected, query=QUERY))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (f"select 1 as a;\n{'-' * 80}\n-- don't edit", {"a": 1}),
        ("select 1 as a /* b; */ ;; /* c */", {"a": 1}),
        ('select 1 as "a;--b"', {"a;--b": 1}),
        ("select 'b;--c' as a;", {"a": "b;--c"}),
    ],
)
def test_only_final_semicolon_and_comments_are_removed(query, expected):
    with closing(sqlite3.connect(":memory:")) as connection:
        assert cw.read_table(connection, query=query).to_dicts() == [expected]


def test_invalid_arguments(cli, uri, parquet_path):
    assert "A database needs a query, such as --query 'select" in cli("inspect", uri).err
    assert "must be one SELECT statement" in cli("inspect", uri, "--query", "loans").err
    assert "is not a SQLite or DuckDB database" in cli("inspect", parquet_path, "--query", QUERY).err
    error = cli("inspect", uri, "--query", "select * from absent").err
    assert error.startswith("Error: Cannot read the query result:")
    assert "absent" in error
    assert error.count("\n") == 1


@pytest.mark.parametrize(("module", "extra"), [("adbc_driver_postgresql", "postgres"), ("duckdb", "duckdb")])
def test_missing_extra_gives_install_command(module, extra, duckdb_path, refusing_address, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(cw.InputError, match=rf"pip install '\.\[{extra}\]'"):
        cw.read_table(
            duckdb_path if extra == "duckdb" else f"postgresql://{refusing_address}/db", query=QUERY
        )


@contextmanager
def open_dropping_proxy(uri, max_bytes):
    """Yield a URI each of whose connections is closed after the server has sent `max_bytes`."""
    server = urlsplit(uri)

    def forward_bytes(source, target, remaining_bytes):
        try:
            while remaining_bytes > 0 and (chunk := source.recv(min(remaining_bytes, 2**16))):
                target.sendall(chunk)
                remaining_bytes -= len(chunk)
            target.shutdown(socket.SHUT_RDWR)
        except OSError:
            return

    def serve_connection(client, *_):
        with socket.create_connection((server.hostname, server.port)) as backend:
            threading.Thread(target=forward_bytes, args=(client, backend, 2**40), daemon=True).start()
            forward_bytes(backend, client, max_bytes)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), serve_connection) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield uri.replace(f":{server.port}/", f":{proxy.server_address[1]}/")
        finally:
            proxy.shutdown()


@pytest.mark.slow
def test_unresponsive_server_times_out(monkeypatch):
    monkeypatch.delenv("PGCONNECT_TIMEOUT", raising=False)
    monkeypatch.setattr("clearwood.io.adapters.databases._CONNECT_TIMEOUT_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(cw.InputError, match="timeout"):
        cw.read_table(f"postgresql://127.0.0.1:{listener.getsockname()[1]}/db", query=QUERY)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "stream"])
def test_dropped_connection_gives_no_model(cli, command, postgresql_uri, spool_directory):
    query = "select loans.* from loans, generate_series(1, 200)"
    with open_dropping_proxy(postgresql_uri, 20 * 10**6) as uri:
        result = cli(command, uri, "--query", query, "-t", "risk", "-o", "model.cw")
    assert result.code == 1
    assert result.err.startswith("Error: Cannot read the query result:")
    assert "closed the connection" in result.err
    assert not Path("model.cw").exists()
    assert not list(spool_directory.iterdir())


@pytest.mark.slow
def test_error_after_first_batch_gives_no_model(uri, spool_directory):
    failure = "abs(-9223372036854775807 - (case when n = 900000 then 1 else 0 end))"
    series = "with recursive t(n) as (select 1 union all select n + 1 from t limit 900001)"
    if not uri.startswith("sqlite"):
        series = "with t(n) as (select * from generate_series(1, 900001))"
    with pytest.raises(cw.InputError, match=r"(?i)Cannot read the query result.*(overflow|out of range)"):
        cw.TreeClassifier().fit(
            cw.Source(uri, query=f"{series} select {failure} as x, n % 2 as y from t"), "y"
        )
    assert not list(spool_directory.iterdir())


def test_denied_query(postgresql_uri):
    uri = f"{postgresql_uri}%20-crole%3Dpg_read_all_settings"
    with pytest.raises(cw.InputError, match="permission denied for table pg_authid"):
        cw.read_table(uri, query="select rolname from pg_authid")


@pytest.fixture
def refusing_address():
    """A host and port that this test holds, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize("password", ["a@hunter2", "a/hunter2"])
def test_unescaped_password_is_not_taken_for_host(password, refusing_address, monkeypatch):
    monkeypatch.setattr(adbc, "connect", lambda _: pytest.fail("The URI reached the driver."))
    with pytest.raises(cw.InputError, match=r"^In the user name .* write @ as %40 and / as %2F\.$"):
        cw.read_table(f"postgresql://user:{password}@{refusing_address}/db", query=QUERY)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://user:hunter2@{}/db",
        "postgresql://user:hunter2%zz@{}/db",
        "postgresql://{}/db?password=hunter2%zz",
        "mysql://user:hunter2@{}/db",
        "host={} password=hunter2",
    ],
)
def test_errors_and_repr_hide_password(template, refusing_address):
    source = cw.Source(template.format(refusing_address), query=QUERY)
    with pytest.raises(cw.InputError) as caught:
        cw.read_table(source)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(source)
    assert caught.value.__context__ is None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
def test_outputs_hide_password(cli, postgresql_uri):
    uri = f"{postgresql_uri}&password=hunter2"
    source = cw.Source(uri, query=f"{QUERY} -- hunter2")
    tree = cw.TreeClassifier().fit(source, "risk", validation=source)
    outputs = [pickle.dumps(tree), repr(tree)]
    tree.report("python.html", source, "risk")
    outputs += [tree.export(name) for name in ("json", "sql", "pmml")]
    for args in (
        ["train", "-t", "risk", "-o", "model.cw"],
        ["train", "-t", "risk", "-o", "model.cw", "--json"],
        ["stream", "-t", "risk", "-o", "stream.cw"],
        ["inspect", "-o", "schema.toml"],
        ["compare", "-t", "risk", "--folds", "2"],
        ["report", "model.cw", "-o", "report.html"],
    ):
        result = cli(*args, uri, "--query", source.query)
        assert result.code == 0, result.err
        outputs += [result.out, result.err]
    for path in Path().iterdir():
        outputs.append(path.read_bytes())
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                outputs += map(archive.read, archive.namelist())
    assert not any("hunter2" in str(output) for output in outputs)
