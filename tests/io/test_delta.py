"""Tables written by deltalake, read locally and from moto's S3 server. deltalake's own scan is the oracle."""

import base64
import datetime
import decimal
import json
import pickle
import struct
import sys
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from helpers import fit_tree_json, make_random_table
from polars.testing import assert_frame_equal

import clearwood as cw
from clearwood.io.dataset import open_dataset
from clearwood.io.table import ReadRequest, ShardSelector

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::clearwood.DataNotice")]

CONFIGURATIONS = {
    "default": {},
    "deletion_vectors": {"delta.enableDeletionVectors": "true"},
    "column_mapping": {"delta.columnMapping.mode": "name"},
}


@pytest.fixture(params=["local", "s3"])
def publish_table(request):
    """Return a function from a table's directory to the path or the URI from which to read it."""
    if request.param == "local":
        return lambda directory: directory
    bucket = request.getfixturevalue("bucket")
    return lambda directory: bucket.put_directory("my lake/table", directory)


def write_history(directory, configuration=None):
    """Write a partitioned table that has an overwrite, an added column, a checkpoint and deleted rows."""
    X, y = make_random_table(900)
    frame = X.select("real", "steps", "big", "runs").with_columns(
        id=pl.int_range(900), y=y, region=pl.Series(["a b", "c/d%20", None] * 300)
    )
    write_deltalake(directory, frame.tail(50), partition_by=["region", "steps"], configuration=configuration)
    write_deltalake(directory, frame.head(600), mode="overwrite")
    DeltaTable(directory).create_checkpoint()
    if "delta.columnMapping.mode" not in (configuration or {}):
        frame = frame.with_columns(added=pl.lit("new"))
    write_deltalake(
        directory, frame.tail(300), mode="append", schema_mode="merge" if "added" in frame else None
    )
    if "delta.enableDeletionVectors" in (configuration or {}):
        delete_with_vectors(directory, lambda ids: ids % 7 == 0)
    else:
        DeltaTable(directory).delete("id % 7 = 0")


def encode_deletion_vector(indices):
    """Return the inline descriptor of a Roaring bitmap with one array container of `indices`."""
    magic_number, roaring_cookie, container_offset = 1681511377, 12346, 16
    content = struct.pack("<IQI", magic_number, 1, 0)
    content += struct.pack("<IIHHI", roaring_cookie, 1, 0, len(indices) - 1, container_offset)
    content += struct.pack(f"<{len(indices)}H", *indices)
    encoded = base64.z85encode(content + bytes(-len(content) % 4)).decode()
    return {
        "storageType": "i",
        "pathOrInlineDv": encoded,
        "sizeInBytes": len(content),
        "cardinality": len(indices),
    }


def delete_with_vectors(directory, is_deleted):
    """Commit deletion vectors, which deltalake reads but does not write."""
    commits = sorted(directory.glob("_delta_log/*.json"))
    lines = [line for commit in commits[1:] for line in commit.read_text().splitlines()]
    actions = []
    for added in filter(None, (json.loads(line).get("add") for line in lines)):
        ids = pq.ParquetFile(directory / unquote(added["path"])).read(["id"])["id"].to_numpy()
        if indices := is_deleted(ids).nonzero()[0].tolist():
            actions.append({"remove": {"path": added["path"], "dataChange": True}})
            actions.append({"add": added | {"deletionVector": encode_deletion_vector(indices)}})
    (directory / f"_delta_log/{len(commits):020}.json").write_text("\n".join(map(json.dumps, actions)))


def export_to_parquet(directory):
    path = directory.with_suffix(".parquet")
    pl.DataFrame(pa.table(DeltaTable(directory).scan())).write_parquet(path)
    return path


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_current_version_gives_same_rows_and_tree_as_parquet(tmp_path, publish_table, configuration):
    directory = tmp_path / "my table"
    write_history(directory, CONFIGURATIONS[configuration])
    path = publish_table(directory)
    expected_path = export_to_parquet(directory)
    frame = cw.read_table(path).sort("id")
    assert frame["id"].to_list() == [index for index in range(900) if index % 7]
    assert_frame_equal(frame, cw.read_table(expected_path).sort("id"))
    assert fit_tree_json(path, "y") == fit_tree_json(expected_path, "y")


def test_types_match_parquet(tmp_path):
    frame = pl.DataFrame(
        {
            "day": [datetime.date(2024, 1, 2), None],
            "local": [datetime.datetime(2024, 1, 2, 3), None],
            "instant": [datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.UTC), None],
            "amount": [decimal.Decimal("1.25"), None],
            "flag": [True, None],
            "code": ["007", "008"],
        }
    )
    frame.write_parquet(tmp_path / "expected.parquet")
    for index, partition_names in enumerate([None, frame.columns[:-1], ["code"]]):
        write_deltalake(tmp_path / str(index), frame, partition_by=partition_names)
        assert_frame_equal(
            cw.read_table(tmp_path / str(index)),
            cw.read_table(tmp_path / "expected.parquet"),
            check_row_order=False,
        )


def test_shards_read_each_row_once_from_opened_version(tmp_path, publish_table):
    directory = tmp_path / "table"
    write_history(directory, CONFIGURATIONS["deletion_vectors"])
    dataset = pickle.loads(pickle.dumps(open_dataset(publish_table(directory), "y").to_portable()))
    DeltaTable(directory).delete("id > 10")
    publish_table(directory)
    ids = []
    row_numbers = []
    for index in range(3):
        request = ReadRequest(columns=["id"], shard=ShardSelector(index, 3), max_bytes=128)
        for batch in dataset.table.iter_batches(request):
            ids += batch.get_series("id").to_list()
            row_numbers += batch.row_numbers
    assert sorted(ids) == [index for index in range(900) if index % 7]
    assert sorted(row_numbers) == list(range(1, len(ids) + 1))


def test_commands_read_table_and_protect_its_files(tmp_path, cli):
    write_history(tmp_path / "table")
    for _ in range(2):
        assert cli("train", "table", "-t", "y", "-o", "m.cw", "--memory-limit", "2GB").code == 0
    assert len(cli("predict", "m.cw", "table", "--keep", "id").out.splitlines()) == 1 + 771
    data_file = next(tmp_path.glob("table/region=*/*/*.parquet"))
    assert "is also an input" in cli("predict", "m.cw", "table", "-o", data_file).err
    assert "also hold deleted rows" in cli("predict", "m.cw", "table/**/*.parquet").err
    assert "also hold deleted rows" in cli("stream", "table", "-t", "y", "-o", "s.cw").err


def test_empty_table_has_columns_but_cannot_train(tmp_path):
    DeltaTable.create(tmp_path, pa.schema({"x": pa.int64(), "y": pa.string()}))
    with pytest.raises(cw.InputError, match="no rows"):
        fit_tree_json(tmp_path, "y")


@pytest.mark.parametrize(
    ("pattern", "damage", "expected"),
    [
        ("*.parquet", "remove", "in the Delta table's log, but does not exist"),
        ("*.parquet", "truncate", "damaged or truncated"),
        ("_delta_log/*1.json", "truncate", "Cannot read the Delta table"),
        ("_delta_log/*1.json", "remove", "Cannot read the Delta table"),
    ],
)
def test_damaged_table_raises(tmp_path, publish_table, pattern, damage, expected):
    for _ in range(3):
        write_deltalake(tmp_path, pa.table({"x": [1, 2], "y": ["a", "b"]}), mode="append")
    path = next(tmp_path.glob(pattern))
    if damage == "remove":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(cw.InputError, match=expected):
        fit_tree_json(publish_table(tmp_path), "y")


def test_unknown_reader_feature_raises(tmp_path):
    write_deltalake(tmp_path, pa.table({"x": [1, 2]}))
    features = ["futureFeature"]
    protocol = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": features,
        "writerFeatures": features,
    }
    (tmp_path / f"_delta_log/{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(cw.InputError, match="futureFeature"):
        cw.read_table(tmp_path)


def test_denied_log_raises_without_secrets(tmp_path, bucket):
    write_deltalake(tmp_path, pa.table({"x": [1, 2]}))
    uri = bucket.put_directory("table", tmp_path)
    bucket.server.choose_fault = lambda request: "deny" if request.path.endswith(".json") else None
    with pytest.raises(cw.InputError, match="access denied") as caught:
        cw.read_table(cw.Source(uri, storage_options={"aws_region": "us-east-1", "max_retries": 1}))
    assert "hunter2" not in str(caught.value)


def test_missing_extra_names_install_command(tmp_path, monkeypatch):
    (tmp_path / "_delta_log").mkdir()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(cw.InputError, match=r"pip install '\.\[delta\]'"):
        cw.read_table(tmp_path)


@pytest.mark.parametrize("scheme", ["file://", "file:"])
def test_shallow_clone_reads_the_files_of_its_source_table(tmp_path, scheme):
    frame = pl.DataFrame({"x": [1, 2, 3], "y": ["a", "b", "a"]})
    write_deltalake(tmp_path / "source", frame)
    [log_path] = (tmp_path / "source" / "_delta_log").glob("*.json")
    clone_log_path = tmp_path / "clone" / "_delta_log" / log_path.name
    clone_log_path.parent.mkdir(parents=True)
    absolute_prefix = f'"path":"{scheme}{tmp_path}/source/'
    clone_log_path.write_text(log_path.read_text().replace('"path":"', absolute_prefix))
    assert_frame_equal(cw.read_table(tmp_path / "clone"), frame)
