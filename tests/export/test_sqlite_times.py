"""The SQLite export reads dates and times in text as `predict` does."""

import datetime as dt
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
OFFSET_MINUTES = {"Z": 0, " UTC": 0, "-05:00": -300, "+05:45": 345, "-0030": -30, "+14": 840, " -0930": -570}


@pytest.fixture
def connection():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE data (t)")
        yield connection


def make_timestamp_texts(fractions, rng):
    """Return consecutive instants around midnight UTC, each with a random offset and separator."""
    texts = []
    for minute in range(-3, 3):
        for seconds in fractions:
            zone = rng.choice(list(OFFSET_MINUTES))
            local_time = dt.datetime(2024, 1, 1) + dt.timedelta(minutes=minute + OFFSET_MINUTES[zone])
            texts.append(local_time.isoformat(rng.choice(["T", " "]), "minutes") + seconds + zone)
    return texts


@pytest.mark.parametrize(
    "fractions",
    [
        ["", ":01", ":59"],
        [":00", ":00.000001", ":59.9995", ":59.999999"],
        [":00.000", ":00.000000001", ":59.999999998", ":59.999999999"],
    ],
)
def test_predictions_reasons_and_filters_apply_utc_offsets(connection, fractions):
    rng = np.random.default_rng(0)
    texts = make_timestamp_texts(fractions, rng)
    tree = cw.TreeClassifier(criterion="gini", pruning="none").fit({"t": texts}, np.arange(len(texts)) % 2)
    assert tree.get_n_leaves() == len(texts)
    texts += [*make_timestamp_texts(fractions, rng), *make_timestamp_texts([":00.0000005"], rng), None, ""]
    connection.executemany("INSERT INTO data VALUES (?)", [(text,) for text in texts])
    X = pl.DataFrame({"t": texts})
    leaves = tree.apply(X)
    reasons = tree.get_reason_codes(X, n_reasons=1)["reason_1"]
    rows = connection.execute(tree.export("sql", leaf=True, reasons=1)).fetchall()
    assert rows == list(zip(tree.predict(X), leaves, reasons, strict=True))
    for leaf, predicate in tree.get_rules().select("leaf", "sql").rows():
        rows = connection.execute(f"SELECT rowid - 1 FROM data WHERE {predicate}").fetchall()
        assert [index for (index,) in rows] == np.flatnonzero(leaves == leaf).tolist()


@pytest.mark.parametrize(
    ("template", "invalid_value"),
    [
        ("2024-01-01 0{}:00:00", "2024-01-01 01:00:00-05:00"),
        ("2024-01-01 0{}:00:00", "2024-01-01 01:00:00 PM"),
        ("2024-01-01 0{}:00:00Z", "2024-01-01 01:00:00 EST"),
        ("2024-01-01 0{}:00:00Z", 1704067200),
        ("2024-01-0{}", "1/2/2024"),
        ("0{}:00:00", "9:00"),
    ],
)
def test_value_that_would_sort_incorrectly_fails_query(connection, template, invalid_value):
    X = {"t": [template.format(1), template.format(2)] * 20}
    query = cw.TreeClassifier().fit(X, [0, 1] * 20).export("sql")
    connection.execute("INSERT INTO data VALUES (?)", [invalid_value])
    with pytest.raises(sqlite3.OperationalError, match=f"not an ISO time.*{invalid_value}"):
        connection.execute(query).fetchall()
