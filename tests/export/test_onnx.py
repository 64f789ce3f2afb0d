"""The ONNX export gives the outputs of `predict` in onnxruntime and in the reference evaluator."""

import sys

import numpy as np
import onnx
import polars as pl
import pytest
from export.assertions import assert_outputs_match, cast_to_float64
from onnx.reference import ReferenceEvaluator

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")


@pytest.fixture(params=["onnxruntime", "reference"])
def create_session(request):
    if request.param == "onnxruntime":
        yield pytest.importorskip("onnxruntime").InferenceSession
        return
    recursion_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)  # The reference evaluator recurses once for each level.
    yield ReferenceEvaluator
    sys.setrecursionlimit(recursion_limit)


def assert_onnx_matches(tree, X, create_session):
    content = tree.export("onnx")
    onnx.checker.check_model(content, full_check=True)
    frame = cast_to_float64(X)
    inputs = {}
    for graph_input in onnx.load_from_string(content).graph.input:
        series = frame[graph_input.name]
        missing_value = "" if series.dtype == pl.String else np.nan
        inputs[series.name] = series.fill_null(missing_value).to_numpy()[:, None]
    outputs = create_session(content).run(["prediction", "probabilities", "leaf"], inputs)
    assert_outputs_match(tree, X, *outputs)


@pytest.mark.slow
def test_outputs_match_predict(case, create_session):
    assert_onnx_matches(*case, create_session)


@pytest.mark.parametrize("is_ordinal", [False, True])
@pytest.mark.parametrize(
    ("categories", "unseen"),
    [
        ([37.5, 38.0, 0.1, 40.0], [37.0, 40.5, float(np.float32(0.1))]),
        ([4006381333931, 4006381333932, 5, 9780306406157], [4006381333933]),
        ([40, 0, -3, 7], [40.5, 0.5, -0.0, 2.0**32 + 7, np.inf]),
    ],
    ids=["fractions", "barcodes", "integers"],
)
def test_numeric_categories_match_exactly(categories, unseen, is_ordinal, create_session):
    role = {"ordinal_features": {"x": categories}} if is_ordinal else {"categorical_features": ["x"]}
    X = pl.DataFrame({"x": [*categories, None] * 5})
    tree = cw.TreeClassifier(pruning="none", **role).fit(X, [0, 1, 2, 3, 4] * 5)
    assert tree.get_n_leaves() == 5
    scored = pl.DataFrame({"x": [*categories, *unseen, None]}, schema={"x": pl.Float64})
    assert_onnx_matches(tree, scored, create_session)


def test_null_value_in_numeric_category_is_missing(create_session, tmp_path):
    X = pl.DataFrame({"x": [1, 2, 2, -999] * 5})
    X.with_columns(y=pl.Series([0, 1, 1, 2] * 5)).write_csv(tmp_path / "rows.csv")
    tree = cw.TreeClassifier(pruning="none", categorical_features=["x"])
    tree.fit(cw.Source(tmp_path / "rows.csv", missing=["-999"]), "y")
    assert_onnx_matches(tree, X, create_session)


def test_threshold_above_float64_precision_raises():
    tree = cw.TreeClassifier(pruning="none").fit({"x": [2**60, 2**60 + 1]}, [0, 1])
    with pytest.raises(ValueError, match="compares doubles"):
        tree.export("onnx")


def test_missing_token_equal_to_category_raises():
    tree = cw.TreeClassifier(pruning="none").fit({"c": ["b", "a"] * 5}, [0, 1] * 5)
    with pytest.raises(ValueError, match="missing='a' is a category of column 'c'"):
        tree.export("onnx", missing="a")
