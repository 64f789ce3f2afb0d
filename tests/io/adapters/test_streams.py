import gc
import gzip
import io
import os
import threading

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from helpers import fit_tree_json
from polars.testing import assert_frame_equal

import clearwood as cw


class StreamExporter:
    """An object of an unknown library, which has only the C stream interface."""

    def __init__(self, table):
        self.table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


STREAM_FACTORIES = {
    "exporter": lambda frame, path: StreamExporter(frame),
    "reader": lambda frame, path: frame.to_arrow().to_reader(max_chunksize=7),
    "exported reader": lambda frame, path: StreamExporter(frame.to_arrow().to_reader()),
    "dataset": lambda frame, path: ds.dataset(path),
    "filtered dataset": lambda frame, path: ds.dataset(path).filter(ds.field("risk") != ""),
    "scanner": lambda frame, path: ds.dataset(path).scanner(),
    "relation": lambda frame, path: duckdb.connect().read_parquet(str(path)),
    "lazy frame": lambda frame, path: pl.scan_parquet(path),
    "binary file": lambda frame, path: io.BytesIO(path.read_bytes()),
    "text file": lambda frame, path: io.StringIO(frame.write_csv()),
    "gzip file": lambda frame, path: io.BytesIO(gzip.compress(frame.write_csv().encode())),
    "path list": lambda frame, path: [str(path)],
}


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize("name", STREAM_FACTORIES)
def test_stream_gives_same_results_as_file(name, loans, parquet_path):
    def make_stream():
        return STREAM_FACTORIES[name](loans, parquet_path)

    tree = cw.TreeClassifier().fit(make_stream(), "risk")
    assert tree.export("json") == fit_tree_json(parquet_path, "risk")
    assert (tree.predict(make_stream()) == tree.predict(loans)).all()
    assert cw.evaluate(tree, make_stream(), "risk").rows == 3000
    edit = {"y": "risk", "column": "region", "categories": ["north"]}
    expected = tree.with_split(0, loans, **edit).export("rules")
    assert tree.with_split(0, make_stream(), **edit).export("rules") == expected
    assert cw.RelevanceSelector(k=2).fit(loans, "risk").transform(make_stream()).shape == (3000, 2)


@pytest.mark.parametrize("name", [name for name in STREAM_FACTORIES if name != "exported reader"])
def test_stream_can_be_read_again(name, loans, parquet_path, spool_directory):
    stream = STREAM_FACTORIES[name](loans, parquet_path)
    tree = cw.TreeClassifier().fit(stream, loans["risk"])
    assert len(tree.predict(stream)) == 3000
    del stream
    gc.collect()
    assert not list(spool_directory.iterdir())


def test_consumed_exporter_raises(loans):
    stream = StreamExporter(loans.to_arrow().to_reader())
    tree = cw.TreeClassifier().fit(stream, "risk")
    with pytest.raises(cw.InputError, match="earlier read"):
        tree.predict(stream)


@pytest.mark.parametrize("wrap_reader", [lambda reader: reader, StreamExporter])
def test_failed_stream_gives_no_model_even_on_retry(wrap_reader, loans, spool_directory):
    batch = loans.to_arrow().to_batches()[0]

    def iter_batches():
        yield batch
        raise ConnectionError("https://user:hunter2@127.0.0.1/rows was reset")

    stream = wrap_reader(pa.RecordBatchReader.from_batches(batch.schema, iter_batches()))
    with pytest.raises(cw.InputError, match=r"Cannot read the Arrow stream: .*user:\*\*\*@.* was reset\.$"):
        cw.TreeClassifier().fit(stream, "risk")
    assert not list(spool_directory.iterdir())
    with pytest.raises(cw.InputError, match="earlier read"):
        cw.TreeClassifier().fit(stream, "risk")


def test_empty_stream(loans):
    tree = cw.TreeClassifier().fit(loans, "risk")
    assert len(tree.predict(StreamExporter(loans.clear()))) == 0
    with pytest.raises(cw.InputError, match="no rows"):
        cw.TreeClassifier().fit(StreamExporter(loans.clear()), "risk")


@pytest.mark.parametrize("infers_dictionary", [False, True])
def test_partitioned_dataset_matches_its_scanner(infers_dictionary, loans, tmp_path):
    options = {"partitioning": ["region"], "partitioning_flavor": "hive", "max_rows_per_group": 400}
    ds.write_dataset(loans.to_arrow(), tmp_path, format="parquet", **options)
    loans.head(5).select("risk", pl.col("age").cast(pl.Int8), extra=1).write_parquet(tmp_path / "z.parquet")
    dataset = ds.dataset(
        tmp_path, partitioning=ds.HivePartitioning.discover(infer_dictionary=infers_dictionary)
    )
    frame = cw.read_table(dataset)
    assert frame.shape == (3005, 5)
    assert_frame_equal(frame, cw.read_table(dataset.scanner()))


def test_batches_with_different_dictionaries():
    labels = [[f"{prefix}{index}" for index in range(100)] for prefix in "abc"]
    arrow_type = pa.dictionary(pa.int8(), pa.string())
    table = pa.table({"x": pa.chunked_array([pa.array(chunk, arrow_type) for chunk in labels * 2])})
    assert cw.read_table(table.to_reader())["x"].to_list() == table["x"].to_pylist()


def test_frame_with_column_named_as_method_is_not_adapted():
    frame = pl.DataFrame({"read": [0, 1] * 20, "cursor": [1, 0] * 20}).to_pandas()
    assert cw.TreeClassifier().fit(frame, "cursor").predict(frame)[:2].tolist() == [1, 0]


def test_file_object_is_read_from_its_position_and_stays_open(tmp_path):
    (tmp_path / "cities.csv").write_bytes("preamble\ncity,size\nKöln,1\nBonn,2\n".encode("cp1252"))
    with (tmp_path / "cities.csv").open(encoding="cp1252") as stream:
        stream.readline()
        assert cw.read_table(stream).rows() == [("Köln", 1), ("Bonn", 2)]
        assert stream.readline() == "city,size\n"


def test_pipe_can_be_read_again(loans):
    read_descriptor, write_descriptor = os.pipe()

    def write_rows():
        with os.fdopen(write_descriptor, "wb") as stream:
            stream.write(loans.write_csv().encode())

    threading.Thread(target=write_rows, daemon=True).start()
    with os.fdopen(read_descriptor, "rb") as stream:
        assert [cw.read_table(stream).height for _ in range(2)] == [3000, 3000]


def test_unreadable_file_object(loans):
    with pytest.raises(cw.InputError, match="Cannot read the file object: Compressed file ended"):
        cw.read_table(gzip.open(io.BytesIO(gzip.compress(loans.write_csv().encode())[:-100])))  # noqa: SIM115
    stream = io.BytesIO(b"a,b\n1,2\n")
    stream.close()
    with pytest.raises(cw.InputError, match="closed file"):
        cw.read_table(stream)


def test_path_list_keeps_order_and_partitions(loans, tmp_path):
    paths = [tmp_path / f"year={year}" / "rows.csv" for year in (2025, 2024)]
    for index, path in enumerate(paths):
        path.parent.mkdir()
        loans.slice(1500 * index, 1500).write_csv(path)
    frame = cw.read_table(paths)
    assert_frame_equal(frame.drop("year"), loans)
    assert frame["year"].unique(maintain_order=True).to_list() == [2025, 2024]
    expected = cw.TreeClassifier().fit(loans, "risk", validation=loans).export("json")
    assert cw.TreeClassifier().fit(loans, "risk", validation=paths).export("json") == expected
    with pytest.raises(cw.InputError, match=r"There is no file absent\.csv"):
        cw.read_table([*paths, "absent.csv"])


def test_list_of_values_is_not_a_path_list(loans):
    with pytest.raises(cw.InputError, match="Expected a 2D table"):
        cw.TreeClassifier().fit(loans, "risk").predict(["1.5", "north"])
