"""Reading from and writing to moto's S3 server on 127.0.0.1."""

import copy
import gzip
import io
import json
import pickle
import random
import sys
import traceback
import zipfile
from pathlib import Path

import polars as pl
import pytest
from helpers import fit_tree_json, make_random_table
from polars.testing import assert_frame_equal
from s3_server import SECRET_KEY, SESSION_TOKEN

import clearwood as cw
from clearwood.io.dataset import open_dataset
from clearwood.io.table import ReadRequest, ShardSelector
from clearwood.io.writers import write_table
from clearwood.utils.stores.paths import to_path

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::clearwood.DataNotice")]

CSV = b"x,y\n" + b"1,a\n2,b\n" * 20


def make_frame(n_rows=600):
    X, y = make_random_table(n_rows)
    return X.with_columns(y=pl.Series(y))


def to_bytes(write, **options):
    stream = io.BytesIO()
    write(stream, **options)
    return stream.getvalue()


def to_zip(content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.csv", content)
    return stream.getvalue()


def make_options(bucket, **options):
    return {
        "aws_endpoint_url": bucket.server.endpoint,
        "aws_access_key_id": "id-from-options",
        "aws_secret_access_key": SECRET_KEY,
        "aws_session_token": SESSION_TOKEN,
        "max_retries": 1,
    } | options


def count_downloaded_bytes(server):
    return sum(len(request.byte_range or ()) for request in server.requests)


def format_error_chain(error):
    return "".join(traceback.format_exception(error))


ENCODERS = {
    "csv": lambda frame: to_bytes(frame.write_csv),
    "csv.gz": lambda frame: gzip.compress(to_bytes(frame.write_csv)),
    "zip": lambda frame: to_zip(to_bytes(frame.write_csv)),
    "jsonl": lambda frame: to_bytes(frame.write_ndjson),
    "parquet": lambda frame: to_bytes(frame.write_parquet, row_group_size=100),
    "arrow": lambda frame: to_bytes(frame.write_ipc),
    "xlsx": lambda frame: to_bytes(frame.select("real", "steps", "y").write_excel),
    "dta": lambda frame: to_bytes(frame.select("runs", "y").to_pandas().to_stata, write_index=False),
}


@pytest.mark.parametrize("suffix", ENCODERS)
def test_object_gives_same_tree_as_local_file(bucket, tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    path.write_bytes(ENCODERS[suffix](make_frame()))
    uri = bucket.put_object(f"a b/100%20é/{path.name}", path.read_bytes())
    assert fit_tree_json(uri, "y") == fit_tree_json(path, "y")


@pytest.mark.parametrize("pattern", ["", "/", "/**/*.parquet", "/steps=[12]/part-?.parquet"])
def test_directory_and_glob_give_same_rows_as_local(bucket, tmp_path, pattern):
    for (steps,), part in make_frame().drop_nulls("steps").group_by("steps"):
        (tmp_path / f"steps={steps}").mkdir()
        part.drop("steps").write_parquet(tmp_path / f"steps={steps}/part-0.parquet")
    (tmp_path / "_SUCCESS").write_text("done")
    uri = bucket.put_directory("events", tmp_path)
    bucket.put_object("events/", b"")
    bucket.put_object("events/steps=1/", b"")
    bucket.put_object("events-old/part-0.csv", CSV)
    assert_frame_equal(cw.read_table(uri + pattern), cw.read_table(f"{tmp_path}{pattern}"))


def test_list_of_uris_uses_storage_options(bucket):
    uris = [bucket.put_object(f"{index}.csv", CSV) for index in range(2)]
    bucket.server.requests.clear()
    assert len(cw.read_table(uris, storage_options=make_options(bucket))) == 80
    assert all("id-from-options" in request.authorization for request in bucket.server.requests)


def test_listing_continues_past_first_page(bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "5")
    for index in range(12):
        bucket.put_object(f"events/part-{index}.csv", f"index,y\n{index},a\n".encode())
    assert cw.read_table(f"{bucket.url}/events")["index"].to_list() == list(range(12))
    assert any("continuation-token" in request.query for request in bucket.server.requests)


def test_reader_matches_bytes_under_random_seeks_and_prefetches(bucket):
    rng = random.Random(0)
    content = rng.randbytes(2**21)
    with to_path(bucket.put_object("bytes", content)).open("rb") as stream:
        for step in range(40):
            if step % 10 == 5:
                starts = rng.sample(range(len(content)), 4)
                stream.raw.prefetch_ranges((start, start + rng.randrange(2**19)) for start in starts)
            start = rng.randrange(len(content) + 10)
            n_bytes = rng.choice([1, 5000, 2**19])
            stream.seek(start)
            assert stream.read(n_bytes) == content[start : start + n_bytes]


def make_wide_parquet(bucket):
    X, y = make_random_table(200_000)
    noise = {f"noise_{index}": X["runs"].shuffle(index) + X["real"].shuffle(index) for index in range(8)}
    content = to_bytes(pl.DataFrame({**noise, "y": y}).write_parquet, row_group_size=50_000)
    return bucket.put_object("wide.parquet", content), len(content)


def test_parquet_downloads_only_used_columns(bucket):
    uri, n_bytes = make_wide_parquet(bucket)
    cw.TreeClassifier(max_depth=1, search="greedy", include_features=["noise_3"]).fit(uri, "y")
    assert n_bytes / 10 < count_downloaded_bytes(bucket.server) < n_bytes / 4


def test_shard_downloads_only_its_row_groups(bucket):
    uri, n_bytes = make_wide_parquet(bucket)
    dataset = pickle.loads(pickle.dumps(open_dataset(uri, "y").to_portable()))
    bucket.server.requests.clear()
    batches = dataset.table.iter_batches(ReadRequest(shard=ShardSelector(1, 4)))
    assert sum(batch.n_rows for batch in batches) == 50_000
    assert n_bytes / 5 < count_downloaded_bytes(bucket.server) < n_bytes / 3


def test_shards_download_disjoint_text_objects_in_source_order(bucket):
    for index in range(5):
        bucket.put_object(f"events/{index}.csv", f"index,y\n{index},a\n".encode())
    table = open_dataset(f"{bucket.url}/events/", "y").table
    bucket.server.requests.clear()
    shard = ShardSelector(1, 2)
    batches = table.iter_batches(ReadRequest(shard=shard))
    assert [(shard.block_index, batch.get_series("index").item()) for batch in batches] == [
        (1, "1"),
        (3, "3"),
    ]
    assert {Path(request.path).name for request in bucket.server.requests} == {"1.csv", "3.csv"}


def test_dask_workers_read_with_storage_options(bucket):
    from distributed import Client

    frame = make_frame()
    source = cw.Source(
        bucket.put_object("t.parquet", ENCODERS["parquet"](frame)), storage_options=make_options(bucket)
    )
    bucket.server.requests.clear()
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        tree = cw.TreeClassifier(client=client).fit(source, "y")
        predictions = tree.predict(source)
    local_tree = cw.TreeClassifier().fit(frame, "y")
    assert tree.export("json") == local_tree.export("json")
    assert predictions.tolist() == local_tree.predict(frame).tolist()
    assert all("id-from-options" in request.authorization for request in bucket.server.requests)


def test_commands_read_and_write_uris(bucket, cli):
    Path("t.csv").write_bytes(ENCODERS["csv"](make_frame()))
    bucket.put_object("t.csv", Path("t.csv").read_bytes())
    for root in (bucket.url, "."):
        for command in (
            "inspect {0}/t.csv -t y -o {0}/schema.toml",
            "train {0}/t.csv --schema {0}/schema.toml -o {0}/m.cw",
            "train {0}/t.csv -t y -o {0}/m.cw",
            "predict {0}/m.cw {0}/t.csv --proba -o {0}/p.parquet",
            "export {0}/m.cw -o {0}/m.json",
            "report {0}/m.cw {0}/t.csv -o {0}/r.html",
            "sample {0}/t.csv --rows 50 --seed 1 -o {0}/train.csv.gz --test {0}/test.csv",
            "edit {0}/m.cw {0}/t.csv --prune 0 -o {0}/v2.cw",
            "show {0}/v2.cw",
            "drift {0}/m.cw {0}/t.csv -o {0}/drift.html",
            "diff {0}/m.cw {0}/v2.cw {0}/t.csv",
        ):
            result = cli(*command.format(root).split())
            assert result.code == 0, result.err
    for name in ("p.parquet", "m.json", "schema.toml", "train.csv.gz", "test.csv"):
        assert bucket.get_object(name) == Path(name).read_bytes()
    assert b"</html>" in bucket.get_object("r.html")
    assert not Path("s3:").exists()


def test_stream_command_resumes_on_new_objects(bucket, cli):
    command = ("stream", f"{bucket.url}/events", "-t", "y", "-o", "m.cw", "--resume", "--json")
    for index in range(2):
        bucket.put_object(f"events/{index}.csv", CSV + f"{index},a\n".encode())
        result = cli(*command)
        assert result.code == 0, result.err
    assert cw.load("m.cw").model_.summarize()["rows"] == 82


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("predict m.cw {0}/ -o {0}/t.csv", "is also an input"),
        ("predict m.cw {0}/t.csv -o {0}/_m.cw", "is a model file"),
        ("train {0}/t.csv -t y -o {0}/models/", "is a directory"),
        ("train {0}/t.csv -t y -o {0}-absent/m.cw", "the bucket does not exist"),
        ("train {0}/t.csv -t y -o n.cw --work-dir {0}/work", "must be a local path"),
        ("stream {0}/t.csv -t y -o {0}/n.cw", "must be a local path"),
        ("train {0}/absent.csv -t y -o n.cw", "There is no file s3://"),
        ("train {0}/*.parquet -t y -o n.cw", "No file matches s3://"),
        ("show {0}/absent.cw", "There is no file s3://"),
        ("show s3://id:hunter2@bucket/m.cw", "without credentials"),
        ("train s3://id:hunter2/x@bucket/t.csv -t y -o m.cw", "without credentials"),
        ("export m.cw -o {0}/m.sql?token=hunter2", "without credentials"),
        ("export m.cw -o ftp://id:hunter2@127.0.0.1/m.sql", "ftp://"),
    ],
)
def test_command_rejects_invalid_uri(bucket, cli, command, expected):
    tree = cw.TreeClassifier().fit(bucket.put_object("t.csv", CSV), "y")
    tree.save("m.cw")
    tree.save(f"{bucket.url}/_m.cw")
    result = cli(*command.format(bucket.url).split())
    assert result.code != 0
    assert expected in " ".join(result.err.replace("│", "").split())
    assert "hunter2" not in result.err
    assert bucket.list_keys() == ["_m.cw", "t.csv"]


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "arrow"])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [("drop", "failed or was dropped"), ("deny", "access denied"), ("unavailable", "503")],
)
def test_failure_in_last_object_gives_one_error_and_no_model(bucket, suffix, fault, expected):
    content = ENCODERS[suffix](make_frame(20_000))
    for index in range(2):
        bucket.put_object(f"events/{index}.{suffix}", content)

    def choose_fault(request):
        is_late = request.byte_range and request.byte_range.stop > 0.9 * len(content)
        return fault if is_late and request.path.endswith(f"1.{suffix}") else None

    bucket.server.choose_fault = choose_fault
    tree = cw.TreeClassifier()
    with pytest.raises(
        cw.InputError, match=f"^Cannot read {bucket.url}/events/1.{suffix}: .*{expected}"
    ) as caught:
        tree.fit(cw.Source(f"{bucket.url}/events/", storage_options=make_options(bucket)), "y")
    assert not hasattr(tree, "classes_")
    assert "hunter2" not in format_error_chain(caught.value)


@pytest.mark.parametrize("fault", ["drop", "unavailable"])
def test_transient_failure_is_retried(bucket, fault):
    frame = make_frame()
    uri = bucket.put_object("t.parquet", ENCODERS["parquet"](frame))
    faults = [fault, None, fault]
    bucket.server.choose_fault = lambda request: faults.pop() if faults and request.byte_range else None
    assert fit_tree_json(uri, "y") == fit_tree_json(frame, "y")
    assert not faults


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "arrow"])
def test_truncated_object_raises(bucket, suffix):
    content = ENCODERS[suffix](make_frame())
    with pytest.raises(cw.InputError, match=f"^{bucket.url}/t.{suffix} .* truncated"):
        fit_tree_json(bucket.put_object(f"t.{suffix}", content[: len(content) // 2]), "y")


def test_object_replaced_between_passes_raises(bucket):
    content = ENCODERS["csv"](make_frame(20_000))
    dataset = open_dataset(bucket.put_object("t.csv", content), "y")
    bucket.put_object("t.csv", content.replace(b"1", b"2"))
    with pytest.raises(cw.InputError, match="replaced while it was being read"):
        list(dataset.table.iter_batches(ReadRequest()))


@pytest.mark.parametrize(("path", "denied_method"), [("events/t.csv", "list"), ("events", "head")])
def test_narrow_permissions_suffice(bucket, path, denied_method):
    bucket.put_object("events/t.csv", CSV)

    def choose_fault(request):
        if denied_method == "list":
            return "deny" if "list-type" in request.query else None
        is_below_prefix = "events/" in request.path or "prefix=events" in request.query
        return None if is_below_prefix else "deny"

    bucket.server.choose_fault = choose_fault
    assert len(cw.read_table(f"{bucket.url}/{path}")) == 40


def test_failed_write_leaves_previous_object(bucket):
    def iter_failing_batches():
        yield make_frame()
        raise cw.InputError("bad row")

    path = to_path(bucket.put_object("p.csv", CSV), make_options(bucket))
    with pytest.raises(cw.InputError, match="bad row"):
        write_table(iter_failing_batches(), path)
    bucket.server.choose_fault = lambda request: "deny" if "partNumber=2" in request.query else None
    with pytest.raises(cw.InputError, match=r"Cannot write .*p\.csv: access denied"):
        write_table([pl.DataFrame({"text": ["x" * 1000] * 12_000})], path)
    assert bucket.list_keys() == ["p.csv"]
    assert bucket.get_object("p.csv") == CSV


def test_secrets_are_in_no_repr_pickle_or_output(bucket):
    options = make_options(bucket)
    source = cw.Source(bucket.put_object("t.csv", CSV), storage_options=options)
    tree = cw.TreeClassifier().fit(source, "y", validation=source)
    tree.save(f"{bucket.url}/m.cw", storage_options=options)
    tree.report(f"{bucket.url}/r.html", source, storage_options=options)
    texts = [repr(source), repr(tree), tree._repr_html_(), tree.export("json"), tree.export("pmml")]
    contents = [
        pickle.dumps(tree),
        pickle.dumps(source),
        bucket.get_object("m.cw"),
        bucket.get_object("r.html"),
    ]
    assert b"hunter2" not in b"".join(contents) + json.dumps(texts).encode()
    assert cw.load(f"{bucket.url}/m.cw", storage_options=options).export("json") == tree.export("json")
    assert copy.deepcopy(source).storage_options["aws_secret_access_key"] == SECRET_KEY
    assert pickle.loads(pickle.dumps(source)).storage_options["aws_endpoint_url"] == bucket.server.endpoint


def test_credentials_come_from_aws_profile(bucket, monkeypatch, tmp_path):
    uri = bucket.put_object("t.csv", CSV)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(cw.InputError, match="No AWS credentials"):
        cw.read_table(uri)
    path = tmp_path / "credentials"
    path.write_text("[default]\naws_access_key_id = id-from-profile\naws_secret_access_key = dummy\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(path))
    assert len(cw.read_table(uri)) == 40
    assert "id-from-profile" in bucket.server.requests[-1].authorization


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("acess_key", "hunter2"),
        ("endpoint", "127.0.0.1"),
        ("session_token", "hunter2\n"),
        ("max_retries", "x"),
    ],
)
def test_invalid_option_is_named(bucket, name, value):
    with pytest.raises(cw.InputError, match=name) as caught:
        cw.read_table(cw.Source(f"{bucket.url}/t.csv", storage_options={name: value}))
    assert "hunter2" not in str(caught.value)
    assert "_delta_log" not in str(caught.value)


@pytest.mark.parametrize(
    ("marker", "expected"), [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")]
)
@pytest.mark.parametrize("path", ["", "/lake/t/data/*.csv"])
def test_table_format_with_deleted_rows_is_rejected(bucket, marker, expected, path):
    for key in ("a/part-0.csv", "lake/t/data/part-0.csv", "z/part-0.csv", f"lake/t/{marker}"):
        bucket.put_object(key, CSV)
    with pytest.raises(cw.InputError, match=expected):
        cw.read_table(bucket.url + path)


def test_missing_extra_names_install_command(bucket, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(cw.InputError, match=r"pip install '\.\[cloud\]'"):
        cw.read_table(f"{bucket.url}/t.csv")
