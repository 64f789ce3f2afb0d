"""The PMML export gives the outputs of `predict` in pypmml."""

import shutil
from xml.etree import ElementTree

import polars as pl
import pytest
from export.assertions import assert_outputs_match, cast_to_float64

import clearwood as cw

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::clearwood.DataNotice")]


def run_pmml(tree, X):
    """Return the labels, probabilities and leaves."""
    if not shutil.which("java"):
        pytest.skip("pypmml needs Java.")
    from pypmml import Model

    model = Model.fromString(tree.export("pmml"))
    results = [
        dict(model.predict({name: value for name, value in row.items() if value is not None}))
        for row in cast_to_float64(X).fill_nan(None).to_dicts()
    ]
    return (
        [result["prediction"] for result in results],
        [[result[name] for name in model.outputNames[1:-1]] for result in results],
        [int(result["leaf"]) for result in results],
    )


def test_outputs_match_predict(case):
    tree, X = case
    assert_outputs_match(tree, X[::3], *run_pmml(tree, X[::3]))


@pytest.mark.parametrize(
    ("labels", "expected_type"),
    [
        ([-(2**31), 2**31 - 1], "integer"),
        ([0, 2**31], "double"),
        ([-(2**31) - 1, 4006381333931], "double"),
        ([2**53, 2**53 + 1], "string"),
    ],
)
def test_integer_labels_get_wide_enough_type(labels, expected_type):
    X = pl.DataFrame({"x": [0.0, 1.0]})
    tree = cw.TreeClassifier(pruning="none").fit(X, labels)
    document = ElementTree.fromstring(tree.export("pmml"))
    assert document.find(".//{*}DataField").get("dataType") == expected_type
    assert document.find(".//{*}OutputField").get("dataType") == expected_type
    predictions, probabilities, leaves = run_pmml(tree, X)
    assert_outputs_match(tree, X, map(int, predictions), probabilities, leaves)


def test_xml_special_characters_are_escaped():
    name = "<Node/>\t&amp;\r\n\"'"
    categories = ["a\r]]><b>", "A\r]]><B>"]
    X = pl.DataFrame({name: pl.Series(categories * 5, dtype=pl.Enum(categories))})
    tree = cw.TreeClassifier(pruning="none").fit(X, ["<!--", "&\n>"] * 5)
    document = ElementTree.fromstring(tree.export("pmml"))
    assert document.findall(".//{*}DataField")[1].get("name") == name
    assert [value.get("value") for value in document.findall(".//{*}Value")] == tree.classes_.tolist()
    assert categories[0] in [constant.text for constant in document.findall(".//{*}Constant")]


def test_control_character_raises():
    tree = cw.TreeClassifier(pruning="none").fit({"x": [0, 1]}, ["a\x01", "b"])
    with pytest.raises(ValueError, match="control character"):
        tree.export("pmml")


def test_threshold_above_float64_precision_raises():
    tree = cw.TreeClassifier(pruning="none").fit({"x": [2**60, 2**60 + 1]}, [0, 1])
    with pytest.raises(ValueError, match="compares doubles"):
        tree.export("pmml")
