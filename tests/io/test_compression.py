"""Compressed text files."""

import bz2
import gzip
import io
import lzma
import zipfile
from compression import zstd

import polars as pl
import pytest
from helpers import fit_tree_json, make_random_table

import clearwood as cw


def make_zip(content, names=("export/table.csv", "__MACOSX/export/._table.csv")):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return stream.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "zst": zstd.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": make_zip,
}


@pytest.fixture(scope="module")
def content():
    X, y = make_random_table(3000)
    return X.with_columns(label=y).write_csv().encode()


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_tree_equals_that_of_plain_file(suffix, content, tmp_path):
    (tmp_path / "plain.csv").write_bytes(content)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / f"table.csv.{suffix}").write_bytes(COMPRESSORS[suffix](content))
    assert fit_tree_json(tmp_path / "parts", "label") == fit_tree_json(tmp_path / "plain.csv", "label")


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "xz"])
def test_concatenated_streams_are_all_read(suffix, tmp_path):
    path = tmp_path / "table"
    path.write_bytes(COMPRESSORS[suffix](b"a,b\n1,2\n") + COMPRESSORS[suffix](b"3,4\n"))
    assert cw.read_table(path).rows() == [(1, 2), (3, 4)]


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "xz"])
def test_damaged_later_stream_raises(suffix, tmp_path):
    compress = COMPRESSORS[suffix]
    second_stream = bytearray(compress(b"3,4\n"))
    second_stream[1] ^= 0xFF
    path = tmp_path / "table"
    path.write_bytes(compress(b"a,b\n1,2\n") + second_stream)
    with pytest.raises(cw.InputError, match="damaged"):
        cw.read_table(path)


@pytest.mark.parametrize("n_padding_bytes", [4, 2**19])
def test_padding_between_xz_streams_is_skipped(n_padding_bytes, tmp_path):
    padding = bytes(n_padding_bytes)
    path = tmp_path / "table"
    path.write_bytes(lzma.compress(b"a,b\n1,2\n") + padding + lzma.compress(b"3,4\n") + padding)
    assert cw.read_table(path).rows() == [(1, 2), (3, 4)]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_truncated_file_raises(suffix, content, tmp_path):
    compressed = COMPRESSORS[suffix](content)
    path = tmp_path / f"table.csv.{suffix}"
    path.write_bytes(compressed[: len(compressed) * 3 // 4])
    with pytest.raises(cw.InputError, match="truncated"):
        cw.TreeClassifier().fit(path, "label")


def test_zip_of_several_files_raises(content, tmp_path):
    path = tmp_path / "tables.zip"
    path.write_bytes(make_zip(content, ["a.csv", "b.csv"]))
    with pytest.raises(cw.InputError, match="several files"):
        cw.read_table(path)


def test_compressed_parquet_raises(tmp_path):
    stream = io.BytesIO()
    pl.DataFrame({"a": [1]}).write_parquet(stream)
    path = tmp_path / "table.zip"
    path.write_bytes(make_zip(stream.getvalue()))
    with pytest.raises(cw.InputError, match="Decompress it first"):
        cw.read_table(path)
