"""Model files of each format. Every later version must load all their contents, and predict the same."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import clearwood as cw
from clearwood.learners.stream.state import COLUMN_LAYOUT_DTYPE, NODE_DTYPE
from clearwood.serialization import stream
from clearwood.serialization.container import read_container

FIXTURES = Path(__file__).with_name("fixtures")
MODEL_PATHS = sorted(FIXTURES.rglob("*.cw"))
ROWS = pl.read_csv(FIXTURES / "rows.csv", try_parse_dates=True)


def read_model_file(path):
    with path.open("rb") as file:
        return read_container(file, path)


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: str(path.relative_to(FIXTURES)))
def test_stored_model_gives_its_predictions(path):
    method = path.stem
    expected = json.loads(path.with_name("answers.json").read_text("utf-8"))[method]
    model = cw.load(path)
    assert model.predict(ROWS).tolist() == expected["predictions"]
    assert model.predict_proba(ROWS)[:, 0] == pytest.approx(expected["probabilities"], rel=1e-4)
    assert model.explain(ROWS)[0].prediction == expected["predictions"][0]
    if method != "tree":
        assert model.partial_fit(ROWS, "class").score(ROWS, "class") > 0.6


def test_format_2_tree_keeps_its_edits_constraints_and_drift_reference():
    tree = cw.load(FIXTURES / "format-2/complete/tree.cw")
    assert (tree.monotonic_cst, tree.pos_label) == ({"age": 1}, "A")
    assert "prediction set by an edit" in tree.export("text")
    assert cw.measure_drift(tree, ROWS).columns["psi"].to_list() == [0, 0, 0]


def test_format_2_checkpoint_skips_its_tied_offsets(cli):
    Path("m.cw").write_bytes((FIXTURES / "format-2/stream.cw").read_bytes())
    row_index = pl.int_range(pl.len())
    events = pl.concat([ROWS, ROWS, ROWS[:1]]).with_columns(
        offset=(row_index // 3).clip(0, (2 * len(ROWS) - 1) // 3),
        email=pl.format("user{}@example.com", row_index),
    )
    outcome = cli("stream", "-", "-o", "m.cw", "--resume", "--json", stdin=events[-9:].write_csv().encode())
    assert json.loads(outcome.out)["new_rows"] == 1


def test_format_1_checkpoint_resumes(cli):
    Path("m.cw").write_bytes((FIXTURES / "stream.cw").read_bytes())
    outcome = cli("stream", "-", "-o", "m.cw", "--resume", "--json", stdin=b'{"id": "late", "class": "A"}')
    summary = json.loads(outcome.out)
    assert (summary["rows"], summary["new_rows"], summary["pending"]) == (601, 1, 0)


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: str(path.relative_to(FIXTURES)))
def test_saving_stored_model_keeps_every_key_and_array(path, tmp_path):
    cw.load(path).save(tmp_path / "copy.cw")
    original_header, original_arrays = read_model_file(path)
    header, arrays = read_model_file(tmp_path / "copy.cw")
    assert header.keys() >= original_header.keys()
    assert arrays.keys() >= original_arrays.keys()
    for key, original_array in original_arrays.items():
        np.testing.assert_array_equal(arrays[key], original_array, strict=True)


def test_stream_serializer_lists_every_field_of_its_records():
    assert set(stream._NODE_FIELDS.values()) == set(NODE_DTYPE.names)
    assert set(stream._COLUMN_FIELDS.values()) == set(COLUMN_LAYOUT_DTYPE.names)
