"""The SQL export gives the outputs of `predict` in each engine."""

import datetime as dt
import hashlib
import sqlite3
from dataclasses import replace

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
import sqlglot
from export.assertions import assert_outputs_match
from export.engines import TABLE, DuckDB, MariaDB, PostgreSQL, Spark, SQLite

import clearwood as cw
from clearwood.export.dialects import DIALECTS
from clearwood.export.formatting import quote_value

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::clearwood.DataNotice")]
SPARK = pytest.param(Spark, marks=pytest.mark.xdist_group("spark"))
for_each_engine = pytest.mark.parametrize(
    "engine", [SQLite, DuckDB, PostgreSQL, MariaDB, SPARK], indirect=True
)


def for_engines(*engine_classes):
    return pytest.mark.parametrize("engine", engine_classes, indirect=True)


@pytest.fixture(scope="session")
def open_engines():
    """By class, so that no order of the tests starts an engine twice."""
    engines = {}
    yield engines
    for engine in engines.values():
        engine.close()


@pytest.fixture
def engine(request, open_engines, tmp_path_factory):
    if request.param not in open_engines:
        open_engines[request.param] = request.param(tmp_path_factory.mktemp("engine"))
    return open_engines[request.param]


def fit_tree(X, y, **parameters):
    return cw.TreeClassifier(pruning="none", **parameters).fit(X, y)


def export_query(tree, engine, **options):
    return tree.export("sql", table=TABLE, dialect=engine.dialect, **options)


def assert_query_matches(tree, X, engine):
    """The engine's table holds the rows of `X`, with their indices as `key`."""
    rows = engine.fetch_rows(export_query(tree, engine, keep=["key"], proba=True, leaf=True))
    _, labels, *probabilities, leaves = zip(*sorted(rows), strict=True)
    assert_outputs_match(tree, X, labels, np.transpose(probabilities), leaves)


def assert_sql_matches(tree, X, engine, **sql_types):
    X = engine.to_storable(X)
    engine.create_table(X.with_row_index("key"), **sql_types)
    assert_query_matches(tree, X, engine)


@for_each_engine
def test_outputs_match_predict(case, engine):
    assert_sql_matches(*case, engine)


@for_each_engine
def test_reasons_match_reason_codes(case, engine):
    tree, X = case
    X = engine.to_storable(X)
    engine.create_table(X.with_row_index("key"))
    rows = engine.fetch_rows(export_query(tree, engine, keep=["key"], reasons=3))
    assert [row[2:] for row in sorted(rows)] == tree.get_reason_codes(X, 3).rows()


def assert_rule_clauses_match(tree, X, engine):
    X = engine.to_storable(X)
    engine.create_table(X.with_row_index("key"))
    leaves = tree.apply(X)
    rules = tree.get_rules(dialect=engine.dialect, table=TABLE)
    n_rules = 8 if engine.dialect == "spark" else 100
    for leaf, clause in rules.select("leaf", "sql").sample(min(n_rules, rules.height), seed=0).rows():
        query = f"SELECT {engine.quote_name('key')} FROM {engine.quote_name(TABLE)} WHERE {clause}"
        assert sorted(key for (key,) in engine.fetch_rows(query)) == np.flatnonzero(leaves == leaf).tolist()


@for_each_engine
def test_rule_clause_selects_exactly_its_rows(case, engine):
    assert_rule_clauses_match(*case, engine)


@for_engines(SQLite, DuckDB)
@pytest.mark.parametrize("seed", range(4))
def test_rule_clause_tells_null_tokens_from_categories(seed, engine):
    values = ["Null", "Nan", "red", "blue", None]
    labels = np.random.default_rng(seed).permutation(5) % 3
    tree = fit_tree(pl.DataFrame({"x": values}), labels, criterion="gini")
    X = pl.DataFrame({"x": [*values, "NULL", "nan", "", "?", " RED ", "new"]})
    assert_rule_clauses_match(tree, X, engine)


@for_each_engine
@pytest.mark.parametrize("case", ["threshold"], indirect=True)
def test_prediction_alone_matches_predict(case, engine):
    tree, X = case
    X = engine.to_storable(X)
    engine.create_table(X)
    assert [row[0] for row in engine.fetch_rows(export_query(tree, engine))] == tree.predict(X).tolist()


@for_each_engine
@pytest.mark.parametrize(
    "values",
    [
        [2**53, 2**53 + 1, 2**53 + 2, 2**63 - 1],
        [dt.time(9), dt.time(9, 0, 0, 1), dt.time(9, 0, 1), dt.time(23)],
        [dt.timedelta(seconds=seconds) for seconds in (-1, 0, 0.5, 90_000)],
    ],
    ids=["int64", "time", "duration"],
)
def test_int64_time_and_duration_columns_match_predict(values, engine):
    X = pl.DataFrame({"x": [*values, None]})
    assert_sql_matches(fit_tree(X, [0, 1, 0, 1, 2]), X, engine)


@for_each_engine
def test_float32_categories_match_as_doubles(engine):
    X = pl.DataFrame({"x": np.float32([0.1, 0.2, 0.3])})
    assert_sql_matches(fit_tree(X, [0, 1, 2], categorical_features=["x"]), X.cast(pl.Float64), engine)


@pytest.mark.parametrize("dialect", ["mysql", "bigquery", "snowflake"])
@pytest.mark.parametrize("case", ["mixed"], indirect=True)
def test_dialect_without_test_engine_parses(case, dialect):
    tree, X = case
    (select,) = sqlglot.parse(
        tree.export("sql", table="shop.rows", dialect=dialect, leaf=True, reasons=1), dialect
    )
    assert select.named_selects == ["prediction", "leaf", "reason_1"]
    assert sqlglot.condition(tree.get_rules(dialect=dialect)["sql"][0], dialect).find(sqlglot.exp.Column)
    if dialect != "bigquery":  # sqlglot does not decode its escapes in identifiers.
        assert {column.name for column in select.find_all(sqlglot.exp.Column)} >= set(X.columns)
    if dialect != "mysql":  # It is hexadecimal there.
        assert "it's" in {literal.this for literal in select.find_all(sqlglot.exp.Literal)}


@for_engines(SQLite)
def test_stream_tree_needs_majority_leaves(engine):
    X, y = cw.datasets.agrawal(3000, function=7)
    tree = cw.StreamTreeClassifier().fit(X, y)
    with pytest.raises(ValueError, match="with_majority_leaves"):
        tree.export("sql")
    assert_sql_matches(tree.with_majority_leaves(), X, engine)


@for_engines(DuckDB)
def test_duckdb_raises_on_booleans_for_text(engine):
    engine.create_table(pl.DataFrame({"x": [True]}))
    with pytest.raises(duckdb.BinderException):
        engine.execute(export_query(fit_tree({"x": ["Yes", "No"]}, [0, 1]), engine))


@for_each_engine
def test_optimized_plan_contains_tree_once(engine):
    X = pl.DataFrame({"x": [123455, 123457, *range(200_000, 200_040)]})
    tree = fit_tree(X, [0, 1, *[2, 0] * 20])
    engine.create_table(X.with_row_index("key"))
    query = export_query(tree, engine, keep=["key"], proba=True, leaf=True)
    assert query.count("123456") == 1
    assert engine.explain(query).count("123456") == 1


@for_engines(PostgreSQL)
def test_filter_on_passthrough_column_is_pushed_down(engine):
    X = pl.DataFrame({"x": [1, 2]})
    engine.create_table(X.with_row_index("key"))
    query = export_query(fit_tree(X, [0, 1]), engine, keep=["key"], proba=True)
    plan = engine.explain(f"SELECT * FROM ({query}) AS scored WHERE key = 1")
    assert f'("{TABLE}".key = 1)' in plan


@for_each_engine
def test_column_names_do_not_collide_with_internal_aliases(engine):
    X = pl.DataFrame({"leaf_index": [0, 0, 1, 1], "kept_0": ["a", "b", "a", "b"]})
    assert_sql_matches(fit_tree(X, [0, 1, 2, 3]), X, engine)


def make_zoned_table():
    start = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
    offsets = [0, 1, 3_600 * 10**6, 7_200 * 10**6]
    X = pl.DataFrame({"x": [*(start + dt.timedelta(microseconds=offset) for offset in offsets), None]})
    return X, [0, 1, 2, 3, 4]


@for_each_engine
def test_zoned_timestamps_ignore_session_time_zone(engine):
    X, y = make_zoned_table()
    assert_sql_matches(fit_tree(X, y), X, engine)


@for_engines(DuckDB, PostgreSQL, MariaDB, SPARK)
def test_naive_timestamp_is_utc_if_training_was_zoned(engine):
    X, y = make_zoned_table()
    engine.create_table(X.with_columns(pl.col("x").dt.replace_time_zone(None)).with_row_index("key"))
    assert_query_matches(fit_tree(X, y), X, engine)


@for_engines(MariaDB)
def test_mysql_timestamp_type_ignores_session_time_zone(engine):
    X, y = make_zoned_table()
    tree = fit_tree(X, y)
    assert_sql_matches(tree, X, engine, x="timestamp(6) NULL")
    query = tree.export("sql", table=[engine.database, TABLE], dialect="mysql")
    engine.execute(f"CREATE VIEW scored AS {query}")
    assert engine.fetch_rows("SELECT * FROM scored") == [(label,) for label in y]


@for_each_engine
def test_null_value_in_zoned_column_is_missing(engine, tmp_path):
    X, y = make_zoned_table()
    X.with_columns(y=pl.Series(y)).write_csv(tmp_path / "rows.csv")
    tree = fit_tree(cw.Source(tmp_path / "rows.csv", missing=["2024-01-01T01:00:00Z"]), "y")
    assert_sql_matches(tree, X, engine)


@for_engines(SPARK)
def test_model_trained_on_int96_matches_in_spark(engine, tmp_path):
    X, y = make_zoned_table()
    engine.create_table(X.with_columns(y=pl.Series(y)).with_row_index("key"))
    engine.session.table(TABLE).write.parquet(str(tmp_path / "rows"))
    (path,) = tmp_path.glob("rows/*.parquet")
    assert pq.ParquetFile(path).schema.column(1).physical_type == "INT96"
    tree = fit_tree(path, "y", ignore_features=["key"])
    engine.execute(f"ALTER TABLE `{TABLE}` SET LOCATION '{path.parent}'")
    assert_query_matches(tree, X, engine)


@for_each_engine
@pytest.mark.parametrize(
    "series",
    [
        pl.Series([-(2**63), -(2**63) + 1, 2**63 - 2, 2**63 - 1], dtype=pl.Int64),
        pl.Series([2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1], dtype=pl.UInt64),
        pl.Series([-(2.0**63), -(2.0**63) + 1024, 2.0**63, 2.0**63 + 2048]),
    ],
    ids=["int64", "uint64", "float64"],
)
def test_thresholds_at_int64_limits_match_predict(series, engine):
    if series.dtype == pl.UInt64 and isinstance(engine, SQLite):
        pytest.skip("SQLite has no unsigned 64-bit type.")
    X = series.to_frame("x")
    tree = fit_tree(X, [0, 1, 2, 3])
    assert 2**63 in abs(tree.model_.tree.threshold)
    assert_sql_matches(tree, X, engine)


@for_each_engine
@pytest.mark.parametrize("is_padded_in_training", [False, True])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_char_columns_match_predict_on_fetched_rows(engine, is_padded_in_training, dtype):
    values = ["a", "A", "ab", "abcd", "NA", None]
    training = pl.Series("x", values)
    if is_padded_in_training:
        training = training.str.pad_end(4)
    tree = fit_tree(training.cast(dtype).to_frame(), [0, 1, 2, 3, 4, 4])
    engine.create_table(pl.DataFrame({"x": [*values, "AB", "new", ""]}).with_row_index("key"), x="char(4)")
    rows = sorted(engine.fetch_rows(f"SELECT * FROM {engine.quote_name(TABLE)}"))
    assert_query_matches(tree, pl.DataFrame({"x": [row[1] for row in rows]}), engine)


@for_each_engine
def test_probability_names_are_valid_and_unique(engine):
    labels = ["a", "A", "a_2", "\u00e9" * 60 + "1", "\u00e9" * 60 + "2", "${x}", "\U0001f600", "\U0001f601"]
    X = pl.DataFrame({"x": range(len(labels))})
    tree = fit_tree(X, pl.Series(labels, dtype=pl.Categorical))
    assert_sql_matches(tree, X, engine)
    query = export_query(tree, engine, proba=True)
    # A view raises on duplicate names, or renames them.
    engine.execute(f"CREATE VIEW named AS {query}")
    names, _ = engine.execute("SELECT * FROM named")
    engine.execute("DROP VIEW named")
    assert len(set(names)) == 1 + len(labels)
    assert names == engine.execute(query)[0]
    assert all(name in query for name in names)
    assert names[1 + tree.classes_.tolist().index("a_2")] == "probability_a_2"


@pytest.mark.parametrize(
    ("dialect", "labels", "expected_suffixes"),
    [
        ("postgres", ["A", "a", "no (late)"], ["A", "a", "no (late)"]),
        ("postgres", ["x" * 60 + "1", "x" * 60 + "2"], ["x" * 51, "x" * 49 + "_2"]),
        ("duckdb", ["A", "a", "a_2"], ["A", "a_3", "a_2"]),
        ("bigquery", ["1.5", "1_5", "<=50K", "a/b"], ["1_5_2", "1_5", "<=50K", "a_b"]),
        ("mysql", ["x" * 51 + " 1", "y"], ["x" * 51 + "_", "y"]),
    ],
)
def test_header_maps_changed_probability_names_to_classes(dialect, labels, expected_suffixes):
    query = fit_tree({"x": range(len(labels))}, labels).export("sql", dialect=dialect, proba=True)
    names = sqlglot.parse_one(query, dialect).named_selects[1:]
    assert names == [f"probability_{suffix}" for suffix in expected_suffixes]
    for name, label in zip(names, labels, strict=True):
        comment = f"-- {quote_value(name)} is the probability of class {quote_value(label)}."
        assert (comment in query) == (name != f"probability_{label}")


def test_query_over_length_limit_is_unindented(monkeypatch):
    tree = fit_tree({"x": range(4)}, ["a\n  b", "c", "d", "e"])
    indented = tree.export("sql", dialect="bigquery")
    monkeypatch.setitem(
        DIALECTS, "bigquery", replace(DIALECTS["bigquery"], max_query_bytes=len(indented) - 1)
    )
    query = tree.export("sql", dialect="bigquery")
    assert len(query) < len(indented)
    assert sqlglot.parse_one(query, "bigquery") == sqlglot.parse_one(indented, "bigquery")


def test_query_that_cannot_fit_bigquery_raises():
    tree = fit_tree({"x": [0, 1]}, ["a" * 600_000, "b" * 600_000])
    with pytest.raises(ValueError, match="dialect='bigquery' allows 1,024,000"):
        tree.export("sql", dialect="bigquery")


@for_engines(SQLite)
@pytest.mark.parametrize(
    "values",
    [
        ["0", "5%", "7.5 %", "-60%", ""],
        ["$5", "-$7.50", "$ 60", "$0.25", "N/A"],
        ["5 kg", "7.5 kg", " 60 kg ", "0", "-"],
        ["5", " 7.5 ", "-6e2", "+0.25", "#DIV/0!"],
    ],
    ids=["percent", "currency", "unit", "plain"],
)
def test_sqlite_parses_text_with_training_unit(values, engine):
    X = pl.DataFrame({"x": values})
    tree = fit_tree(X, range(5))
    assert tree.model_.schema.columns[0].column_type == "number"
    assert_sql_matches(tree, X, engine)


@for_engines(SQLite)
@pytest.mark.parametrize(
    ("training", "value"),
    [
        ([5, 60], "5%"),
        ([5, 60], "1,200"),
        (["$5", "$60"], "\u20ac5"),
        (["5,5 kg", "1.500 kg"], "1.500 kg"),
    ],
)
def test_sqlite_raises_on_text_that_it_cannot_parse(training, value, engine):
    engine.create_table(pl.DataFrame({"x": [value]}))
    with pytest.raises(sqlite3.OperationalError, match=f"not a number: {value}"):
        engine.execute(export_query(fit_tree({"x": training}, [0, 1]), engine))


def test_header_has_fingerprints_of_model_and_training_rows(tmp_path):
    tree = fit_tree({"x": [0, 1, 2, 3]}, [0, 0, 1, 1])
    tree.save(tmp_path / "model.cw")
    headers = []
    for model in (tree, cw.load(tmp_path / "model.cw"), tree.with_threshold(0.99)):
        header = model.export("sql").splitlines()[:2]
        assert header[0].endswith(hashlib.sha256(model.export("json").encode()).hexdigest()[:16])
        assert header[1].endswith(tree.model_.provenance["fingerprint_of_the_training_rows"])
        headers.append(header)
    assert headers[0] == headers[1] != headers[2]
