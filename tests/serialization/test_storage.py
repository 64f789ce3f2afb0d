"""Saving and loading model files, including corrupt and unsupported ones."""

import io

import numpy as np
import pytest
from helpers import fit_unpruned, make_column, make_random_table

import clearwood as cw
from clearwood.serialization import container


@pytest.fixture
def model_path(tmp_path):
    """Save a small tree, and return the path of its file."""
    path = tmp_path / "model.cw"
    fit_unpruned({"x": [1, 2, 3, 4], "c": list("abab")}, [0, 1, 1, 1]).save(path)
    return path


def test_save_and_load_preserve_model(tmp_path):
    X, y = make_random_table(800)
    tree = cw.TreeClassifier(class_weight={0: 2.0}, categorical_features=["steps"]).fit(X, y)
    tree.save(tmp_path / "model.cw")
    loaded_tree = cw.load(tmp_path / "model.cw")
    assert loaded_tree.export("json") == tree.export("json")
    assert loaded_tree.get_params() == tree.get_params()
    assert loaded_tree.feature_names_in_.tolist() == X.columns
    assert (loaded_tree.predict_proba(X) == tree.predict_proba(X)).all()
    assert [path.name for path in tmp_path.iterdir()] == ["model.cw"]


@pytest.mark.slow
def test_flipped_bit_raises_or_loads_same_model(model_path):
    expected = cw.load(model_path).export("json")
    original_bytes = model_path.read_bytes()
    n_rejected = 0
    for byte_index in range(0, len(original_bytes), 3):
        corrupt_bytes = bytearray(original_bytes)
        corrupt_bytes[byte_index] ^= 1 << (byte_index % 8)
        model_path.write_bytes(corrupt_bytes)
        try:
            assert cw.load(model_path).export("json") == expected
        except container.ModelFileError:
            n_rejected += 1
    assert n_rejected > len(original_bytes) / 6


def test_load_rejects_truncated_file(model_path):
    model_path.write_bytes(model_path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        cw.load(model_path)


def test_load_rejects_other_file_formats(tmp_path):
    np.savez(tmp_path / "arrays.npz", a=np.arange(3))
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    (tmp_path / "empty").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a Clearwood model"):
            cw.load(path)


def test_load_rejects_newer_format_version(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", container.FORMAT_VERSION + 1)
        fit_unpruned(make_column(1), [0]).save(tmp_path / "model.cw")
    with pytest.raises(ValueError, match="Upgrade Clearwood"):
        cw.load(tmp_path / "model.cw")


@pytest.mark.parametrize(
    ("array_name", "invalid_value"),
    [("left", 0), ("left", 99), ("column", 7), ("decision", 2), ("subset_starts", 5)],
)
def test_load_rejects_inconsistent_tree_arrays(model_path, array_name, invalid_value):
    header, arrays = container.read_container(io.BytesIO(model_path.read_bytes()), model_path)
    arrays[array_name][0] = invalid_value
    with model_path.open("wb") as stream:
        container.write_container(stream, header, arrays)
    with pytest.raises(ValueError, match="damaged"):
        cw.load(model_path)


def test_failed_save_preserves_existing_file(model_path, monkeypatch):
    original_bytes = model_path.read_bytes()
    tree = cw.load(model_path)

    def write_partially_and_raise(stream, **_):
        stream.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(np, "savez", write_partially_and_raise)
    with pytest.raises(OSError, match="disk full"):
        tree.save(model_path)
    assert model_path.read_bytes() == original_bytes
    assert list(model_path.parent.iterdir()) == [model_path]
