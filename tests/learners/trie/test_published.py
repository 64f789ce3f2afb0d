"""The thesis's worked examples, and the greedy search against a naive one."""

from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clearwood as cw
from clearwood.learners.trie.grids import compute_relevance
from clearwood.learners.trie.published_fit import build_published_index
from clearwood.learners.trie.published_index import compute_criterion_weight, compute_shape_distance

UNIT_INTERVALS = {"interval": 1, "range": [0, 9]}


def make_published_trie(**parameters):
    return cw.TrieClassifier(variant="published", **parameters)


@pytest.mark.parametrize(
    ("interval_sizes", "exclusive_intervals", "expected"),
    [
        ([77, 32, 62, 49, 79, 20, 12, 23, 11, 43], {8, 9}, 0.1324),
        ([227, 23, 35, 17, 17, 14, 12, 13, 5, 45], {1, 4, 5, 7, 9}, 0.2745),
    ],
)
def test_relevance_matches_thesis_examples(interval_sizes, exclusive_intervals, expected):
    x = np.repeat(np.arange(10), interval_sizes)
    y = np.where(np.isin(x, list(exclusive_intervals)), 1, np.arange(408) % 2)
    selector = cw.RelevanceSelector(variant="published").fit(x[:, None], y)
    assert selector.scores_[0] == pytest.approx(expected, abs=5e-5)


def test_relevance_matches_thesis_table_3_1():
    relevances = [
        compute_relevance(np.array([[n_rows, 0], [(408 - n_rows) / 2] * 2]), purity=1)
        for n_rows in (89, 69, 59, 58, 54, 34, 22, 16, 9)
    ]
    assert np.round(relevances, 3).tolist() == [0.218, 0.169, 0.145, 0.142, 0.132, 0.083, 0.054, 0.039, 0.022]


def test_shape_distance_matches_thesis_example():
    cells = [
        [3, 6, 4, 9, 4, 1, 9],
        [17, 10, 14, 9, 9, 11, 6],
        [1, 19, 13, 23, 10, 2, 3],
        [12, 9, 7, 4, 8, 15, 19],
        [15, 5, 13, 8, 7, 13, 4],
    ]
    query = np.array([19, 9, 15, 8, 9, 12, 5])
    assert compute_shape_distance(np.array(cells), query).tolist() == [60, 11, 90, 37, 11]


@pytest.mark.parametrize(
    ("ambit", "precision", "weight"),
    [(25.7, 88.1, 256.25), (99.9, 86, 501.20), (43.7, 81, 301.07), (0.01, 100, 200.03), (0, 50, 0)],
)
def test_criterion_weight_matches_thesis_equation_6_7(ambit, precision, weight):
    assert compute_criterion_weight(ambit, precision) == pytest.approx(weight, abs=0.005)


def test_category_without_child_costs_one_minus_joint_probability():
    """The thesis's example: the priors are 0.5, 0.3, 0.2, and P(yellow | class) is 0.36, 0.66, 0.30."""
    rows = [("in", "blue", 1, 320), ("in", "red", 2, 102), ("out", "green", 3, 140)]
    rows += [("out", "yellow", label, count) for label, count in ((1, 180), (2, 198), (3, 60))]
    table = pl.DataFrame(rows, ["side", "color", "class", "count"], orient="row")
    trie = make_published_trie(purity=0).fit(table, "class", "count")
    # Index all cases under both attributes, without the choices that a fit makes on held-out cases.
    model = trie.model_
    model.index = build_published_index(model.cases, model.params, drop_irrelevant=False)
    first, second = trie.explain({"side": ["in"], "color": ["yellow"]})[0].cases
    assert (first.values["color"], second.values["color"]) == ("red", "blue")
    assert (first.distance, second.distance) == pytest.approx((0.802, 0.820))


def test_search_breaks_ties_by_look_ahead_without_backtracking():
    model = make_published_trie(intervals={0: UNIT_INTERVALS, 1: UNIT_INTERVALS}).fit(
        [[2, 9], [4, 1], [6, 5], [7, 2]], list("AABB")
    )
    explanation = model.explain([[5, 2]])[0]
    assert [list(case.values.values()) for case in explanation.cases] == [[4, 1], [6, 5]]
    assert explanation.cases[0].criteria == pytest.approx(
        {"semi-exclusive": 0, "distance": 0.5, "shape": 1, "strength": 1, "frequency": 0.5, "majority": 1}
    )
    assert explanation.prediction == max(explanation.cases, key=lambda case: case.merit).label == "A"
    assert model.kneighbors([[5, 2]])[1].tolist() == [[1, 2]]
    assert model.set_params(criteria=["semi-exclusive"]).predict([[5, 2]]).tolist() == ["B"]


def search_naively(cells, labels, query, excluded_label, look_ahead):
    rows = [(0, cell, label) for cell, label in zip(cells, labels, strict=True) if label != excluded_label]
    for depth, code in enumerate(query):
        rows = [(cost + abs(cell[depth] - code), cell, label) for cost, cell, label in rows]
        rows = [row for row in rows if row[0] <= min(rows)[0] + look_ahead]
    counts = Counter((cell, label) for cost, cell, label in rows if cost == min(rows)[0])
    return max(sorted(counts), key=lambda entry: (cells.count(entry[0]), counts[entry]))


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([0, 3]))
def test_search_matches_naive_search(seed, look_ahead):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 6, (60, 3))
    y = rng.integers(0, 3, 60)
    queries = rng.integers(0, 10, (10, 3))
    model = make_published_trie(intervals=dict.fromkeys(range(3), UNIT_INTERVALS)).fit(X, y)
    model.model_.index.look_ahead = float(look_ahead)
    order = model.model_.index.column_indices
    cells = list(map(tuple, X[:, order].tolist()))
    for query, explanation in zip(queries, model.explain(queries), strict=True):
        first = search_naively(cells, y.tolist(), query[order], None, look_ahead)
        second = search_naively(cells, y.tolist(), query[order], first[1], look_ahead)
        assert [(cells[case.row], case.label) for case in explanation.cases] == [first, second]


def test_cli_uses_intervals_from_schema_file(cli):
    X, y = cw.datasets.agrawal(2000, function=1, noise=0)
    X.with_columns(y).write_csv("rows.csv")
    assert "Bits\nage " in cli("inspect", "rows.csv", "-t", "class").out
    Path("d.toml").write_text("[columns.age]\ninterval = 20\nrange = [20, 79]\n")
    outcome = cli(
        "train", "rows.csv", "-t", "class", "-o", "m.cw", "--method", "trie-class", "--schema", "d.toml"
    )
    assert "holds its training rows" in outcome.err
    show_output = cli("show", "m.cw").out
    assert "age in [40, 60): B 100.0%" in show_output
    assert "Ambit" in show_output
    assert cw.load("m.cw").score(X, y) == 1
