"""Type inference, category merging, and the warnings and errors for irregular or invalid files."""

import datetime as dt
import gzip
import json
import warnings

import polars as pl
import pytest
from helpers import SHARED_DATA, fit_unpruned, needs_shared_data

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")


@pytest.fixture
def write_file(tmp_path, set_block_bytes):
    set_block_bytes(300)

    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def make_csv(*cells, separator=","):
    """Return CSV text with `cells` in column x, and the labels b, a, b, ... in column y."""
    lines = [f"x{separator}y\n"]
    lines += [f"{cell}{separator}{'ba'[row % 2]}\n" for row, cell in enumerate(cells)]
    return "".join(lines)


def collect_warnings(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments, **options)
    return "\n".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("late_cell", "dtype", "value"),
    [
        ("1.5", pl.Float64, 1.5),
        ("n/a", pl.Int64, None),
        ("007", pl.String, "007"),
        (str(2**63 + 1), pl.UInt64, 2**63 + 1),
        ("-inf", pl.Float64, float("-inf")),
    ],
)
def test_late_cell_determines_column_type(write_file, late_cell, dtype, value):
    x = cw.read_table(write_file(make_csv(*range(900), late_cell, 5)))["x"]
    assert (x.dtype, x[900], str(x[899]).removesuffix(".0")) == (dtype, value, "899")


def test_late_text_keeps_earlier_numbers_verbatim(write_file):
    cells = ["1.50", "2.0", "NA"] * 200 + ["more"] * 300
    expected = [None if cell == "NA" else cell for cell in cells]
    assert cw.read_table(write_file(make_csv(*cells)))["x"].to_list() == expected


def test_late_cell_resolves_ambiguous_format(write_file):
    numbers = cw.read_table(write_file(make_csv(*["1.234"] * 500, "2,5", separator=";")))["x"]
    assert numbers[[0, -1]].to_list() == [1234, 2.5]
    dates = write_file(make_csv(*["01/02/2024", "03/02/2024"] * 250, "13/02/2024"))
    assert cw.read_table(dates)["x"][0] == dt.date(2024, 2, 1)
    tree = fit_unpruned({"x": [dt.date(2024, 2, 1), dt.date(2024, 2, 3)]}, ["early", "late"])
    assert tree.predict(dates)[:2].tolist() == ["early", "late"]


def test_late_accent_determines_encoding(write_file):
    path = write_file(make_csv(*["tea"] * 900, "café au lait").encode("cp1252"))
    assert cw.read_table(path)["x"][-1] == "café au lait"


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("2024-03-04 05:06", dt.datetime(2024, 3, 4, 5, 6)),
        ("2024-03-04T05:06:07.25", dt.datetime(2024, 3, 4, 5, 6, 7, 250_000)),
        ("2024-03-04T05:06:07Z", dt.datetime(2024, 3, 4, 5, 6, 7, tzinfo=dt.UTC)),
        ("2024-03-04 05:06:07+02:00", dt.datetime(2024, 3, 4, 3, 6, 7, tzinfo=dt.UTC)),
        ("3/14/2024 5:06 PM", dt.datetime(2024, 3, 14, 17, 6)),
        ("14 March 2024", dt.date(2024, 3, 14)),
        ("14MAR2024", dt.date(2024, 3, 14)),
        ("2024/3/4", dt.date(2024, 3, 4)),
        ("17:45", dt.time(17, 45)),
        ("45.3%", 0.453),
        ("\u22123.5", -3.5),
        ("1e-3", 0.001),
        ("4G", "4G"),
        ("1.2.3", "1.2.3"),
        ("10-20", "10-20"),
        ("None", "None"),
    ],
)
def test_cell_is_parsed_to_expected_value(write_file, cell, value):
    assert cw.read_table(write_file(make_csv(cell, cell)), header=True)["x"].to_list() == [value, value]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Yes", "yes ", "Yes", "No", "no", "no"], ["Yes", "Yes", "Yes", "no", "no", "no"]),
        (["a", "A", " a", "Aa", "aa"], ["a", "A", "a", "Aa", "aa"]),
        (["US", "NA", "DE", "?"], ["US", "NA", "DE", None]),
        (["M", "NA", "F", "None"], ["M", None, "F", "None"]),
        (["YES", "NA", "NO"], ["YES", None, "NO"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["2", "3", "4", "more", "more"], ["2", "3", "4", "more", "more"]),
    ],
)
def test_categories_are_merged_and_null_tokens_masked(write_file, cells, expected):
    assert cw.read_table(write_file(make_csv(*cells)), header=True)["x"].to_list() == expected


def test_saved_model_keeps_category_aliases(write_file, tmp_path):
    fit_unpruned(write_file("x,y\nYes,1\nyes ,1\nYes,1\n" + "Never,0\n" * 5), "y").save(tmp_path / "m.cw")
    tree = cw.load(tmp_path / "m.cw")
    assert tree.predict({"x": ["yes ", "Yes", "other"]}).tolist() == [1, 1, 0]
    assert tree.predict_one({"x": "yes "}) == 1
    assert tree.predict(write_file("x\nYES\nnever\n")).tolist() == [1, 0]


@pytest.mark.parametrize(
    "labels", [["007", "7"], ["+1", "-1"], ["1.50", "2.25"], ["FALSE", "TRUE"], [0, 1], ["<=50K", ">50K"]]
)
def test_labels_are_predicted_verbatim(cli, write_file, labels):
    path = write_file("x,y\n" + f"1,{labels[0]}\n2,{labels[1]}\n" * 9)
    cli("train", path, "--target", "y", "-o", "m.cw")
    assert cli("predict", "m.cw", path).out.split()[1:3] == list(map(str, labels))
    assert cw.load("m.cw").classes_.tolist() == sorted(labels)


def test_prediction_uses_training_types(write_file):
    tree = fit_unpruned(write_file("code,y\n007,a\n7,b\nx7,b\nx7,b\n"), "y")
    assert tree.predict(write_file("code\n007\n7\n")).tolist() == ["a", "b"]
    tree = fit_unpruned({"x": [1.0, 9.0]}, ["a", "b"])
    assert tree.predict(write_file("x\n001\n009\n")).tolist() == ["a", "b"]
    with pytest.raises(ValueError, match=r"'x' holds numbers, but not at .* line 3: 'nine'"):
        tree.predict(write_file("x\n1\nnine\n"))


def test_ambiguous_file_uses_training_format(write_file):
    tree = fit_unpruned(write_file("day,y\n13/01/2024,winter\n20/07/2024,summer\n"), "y")
    assert tree.predict(write_file("day\n01/07/2024\n")).tolist() == ["summer"]


def test_single_text_row_is_not_taken_for_header(write_file):
    tree = fit_unpruned(write_file("p,red,big\nq,blue,big\n" * 9), 0)
    assert tree.predict(write_file("blue,big\n")).tolist() == ["q"]


@pytest.mark.parametrize(
    ("content", "message", "option", "n_rows"),
    [
        (make_csv(*range(500), "oops", 7), r"line 502: 'oops'.*missing=", {"missing": ["oops"]}, 502),
        (
            make_csv(*["2024-01-13", "2024-01-14"] * 50, "2024-02-30"),
            r"dates or times.*line 102",
            {"missing": "2024-02-30"},
            101,
        ),
        (
            make_csv("01/02/2024", "03/04/2024"),
            r"line 2: '01/02/2024'.*date_order=",
            {"date_order": "day-first"},
            2,
        ),
        (make_csv("1,234", "5,678", separator=";"), r"line 2: '1,234'.*decimal=", {"decimal": "comma"}, 2),
        (
            "a,b,c\n" + "1,2,3\n" * 300 + "4,5\n6,7,8\n",
            r"line 302 has 2 fields.*bad_rows=",
            {"bad_rows": "pad"},
            302,
        ),
        (
            "a,b,c\n" + "1,2,3\n" * 300 + "4,5,6,7\n",
            r"line 302 has 4 fields.*bad_rows=",
            {"bad_rows": "skip"},
            300,
        ),
        ("a,b\n" + '"x\ny",1\n' * 100 + "z\n", r"line 202 has 1 field", {"bad_rows": "skip"}, 100),
        ('{"a": 1}\n{"a": \n', r"line 2 is not one JSON object", {"bad_rows": "skip"}, 1),
        ("p,q\na,b\n1,2\n3,4\n5,6\n", r"line 1 and the row after it.*skip_rows=", {"skip_rows": 1}, 3),
        ("a,b\n1,2\n".encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}, 1),
    ],
)
def test_error_names_cause_and_resolving_parameter(write_file, content, message, option, n_rows):
    with pytest.raises(cw.InputError, match=message):
        cw.read_table(write_file(content))
    assert len(cw.read_table(write_file(content), **option)) == n_rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n" + "1,2\n" * 300 + '3,"4\n5,6\n', "line 302 has a quote that is opened"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 99)[:-9], "truncated"),
        (b"PAR1\x15\x00\x00\x07", "Parquet file that is damaged"),
        (b"PK\x03\x04rubbish", "not a workbook"),
        (bytes(1000), "not a table"),
        ('[\n{"x": 1},\n{"x": 2}\n]', "one JSON array"),
        ("@relation r\n@attribute a relational\n@data\n", "line 2: the type"),
        ("@relation r\n@attribute a numeric\n@data\n{5 1}\n", "line 4 lacks a column's number"),
        ('{"a": ' + "[" * 100_000 + "\n", "not one JSON object"),
        (",".join(f"c{index}" for index in range(100_001)) + "\n", "limit is 100,000"),
        ("a,b\n1," + "x" * (2**24 + 1) + "\n", "longer than the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_raises_with_cause(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(cw.InputError, match=message):
        cw.read_table(tmp_path / "t")


def test_files_with_different_columns_raise(write_file, tmp_path):
    write_file("a,b\n1,2\n", "1.csv")
    write_file("a,c\n1,2\n", "2.csv")
    with pytest.raises(cw.InputError, match="only one has 'b', 'c'"):
        cw.read_table(tmp_path)


def test_skipped_and_merged_data_is_reported(write_file):
    messages = collect_warnings(
        cw.read_table, write_file("Title\nx,x,w,\n1,2,Yes,\n\n\n?,3,yes,\n4,NA,Yes,\n")
    )
    for fragment in (
        "1 row above the table",
        "2 blank rows",
        "'x_2'",
        "1 empty column",
        "1 value as the most frequent",
        "2 values as missing",
    ):
        assert fragment in messages
    assert collect_warnings(cw.read_table, write_file("x,w\n1,Yes\n,No\n")) == ""


def test_unlabeled_rows_are_dropped_and_reported(write_file):
    tree = cw.TreeClassifier(pruning="none")
    assert "Left out 2 rows with no 'y'" in collect_warnings(
        tree.fit, write_file("x,y\n1,a\n2,\n3,?\n4,b\n"), "y"
    )
    assert tree.export("json") == fit_unpruned({"x": [1, 4]}, ["a", "b"]).export("json")


@pytest.mark.parametrize(("n_rows", "is_excluded"), [(49, False), (50, True)])
def test_id_column_is_excluded_from_50_distinct_values(n_rows, is_excluded):
    X = {"name": [f"n{row}" for row in range(n_rows)]}
    tree = cw.TreeClassifier(pruning="none")
    assert ("'name'" in collect_warnings(tree.fit, X, [row % 2 for row in range(n_rows)])) == is_excluded
    assert (tree.get_n_leaves() == 1) == is_excluded


def test_target_leakage_is_reported():
    X, y = cw.datasets.agrawal(2000)
    assert collect_warnings(cw.TreeClassifier().fit, X, y) == ""
    order = y.arg_sort()
    assert "'row', which looks like a row counter" in collect_warnings(
        cw.TreeClassifier().fit, X[order].with_row_index("row"), y[order]
    )
    assert "'paid' alone gives the label away" in collect_warnings(
        cw.TreeClassifier().fit, X.with_columns(paid=y == "A"), y
    )


def list_raw_files():
    manifest_path = SHARED_DATA / "raw" / "expected.json"
    files = json.loads(manifest_path.read_text())["files"] if manifest_path.exists() else {}
    return [pytest.param(name, expected, id=name) for name, expected in files.items() if "rows" in expected]


@pytest.mark.slow
@needs_shared_data
@pytest.mark.parametrize(("name", "expected"), list_raw_files())
def test_raw_public_files_have_expected_shape_and_classes(name, expected):
    path = SHARED_DATA / "raw" / name
    if name.startswith("Algerian"):
        with pytest.raises(cw.InputError, match="line 171 has 13 fields"):
            cw.read_table(path)
        assert cw.read_table(path, bad_rows="skip")["Classes"].value_counts(sort=True).rows() == [
            ("fire", 137),
            ("not fire", 106),
        ]
        return
    table = cw.read_table(path)
    n_empty = 2 if name == "AirQualityUCI.csv" else 0
    assert table.shape == (expected["rows"], expected["columns"] - n_empty)
    if "classes" in expected:
        assert dict(table[:, expected["target_index"]].cast(str).value_counts().rows()) == expected["classes"]


@needs_shared_data
def test_adult_dataset_trains_with_only_target_option(cli):
    assert cli("train", SHARED_DATA / "raw" / "adult.data", "--target", "14", "-o", "m.cw").code == 0
    predicted = cli("predict", "m.cw", SHARED_DATA / "raw" / "adult.test").out.split()[1:]
    assert (pl.Series(predicted) == cw.read_table(SHARED_DATA / "raw" / "adult.test")["class"]).mean() > 0.8


def test_json_numbers_keep_decimal_point(write_file):
    path = write_file('{"x":1.234}\n{"x":"2,5"}\n{"x":3.125}\n')
    assert cw.read_table(path)["x"].to_list() == [1.234, 2.5, 3.125]


@pytest.mark.parametrize(
    ("labels", "expected"), [(["1.1", "1.10"], ["1.1", "1.10"]), (["1", "1.0", "0"], [0, 1])]
)
def test_only_integer_labels_are_merged_by_value(write_file, labels, expected):
    path = write_file("x,y\n" + "".join(f"1,{label}\n" for label in labels * 9))
    assert fit_unpruned(path, "y").classes_.tolist() == expected


@pytest.mark.parametrize(
    ("training_cells", "scored_cells"),
    [
        (["2024-01-01 08:00", "2024-01-01 20:00"], ["2024-01-01 08:00", "2024-01-01 20:00"]),
        ([1.1, 1.9], ["1,1", "1,9"]),
        (["New York", "San Diego"], ["New York", "San Diego"]),
        ([1, ""], [1, '""']),
    ],
)
def test_single_column_file_is_not_split_in_prediction(write_file, training_cells, scored_cells):
    tree = fit_unpruned(write_file(make_csv(*training_cells * 9)), "y")
    assert tree.predict(write_file("x\n{}\n{}\n".format(*scored_cells))).tolist() == ["b", "a"]


def test_numeric_null_value_matches_by_value(write_file, tmp_path):
    path = write_file(make_csv("-999.0", -999, 1.5))
    assert cw.read_table(path, missing=-999)["x"].to_list() == [None, None, 1.5]
    pl.DataFrame({"x": [-999.0, 1.5]}).write_parquet(tmp_path / "t.parquet")
    source = cw.Source(tmp_path / "t.parquet", missing=[-999])
    assert cw.read_table(source)["x"].to_list() == [None, 1.5]
    assert fit_unpruned({"x": [None, 1.0]}, ["missing", "one"]).predict(source).tolist() == ["missing", "one"]


def test_unseen_category_warning_has_count(write_file):
    tree = fit_unpruned(write_file("x,y\n" + "01,a\n02,b\n02,b\n" * 9), "y")
    assert "'x' has 2 values that training never saw" in collect_warnings(
        tree.predict, write_file("x\n3\n2\n03\n")
    )
    assert tree.predict({"x": [1, 2]}).tolist() == ["a", "b"]


def test_mismatched_units_and_currencies_raise(write_file):
    tree = fit_unpruned(write_file("w,y\n" + "500 g,a\n2000 g,b\n" * 9), "y")
    with pytest.raises(cw.InputError, match="in 'g' in training, but here is in 'kg'"):
        tree.predict(write_file("id,w\n1,2 kg\n"))
    with pytest.raises(cw.InputError, match="mixes the currencies"):
        cw.read_table(write_file(make_csv("$5", "€5")))


def test_two_digit_years_need_date_order_and_map_from_1970_to_2069(write_file):
    path = write_file(make_csv("24-01-15", "23-12-30"))
    with pytest.raises(cw.InputError, match=r"day-first.* or .*year-first"):
        cw.read_table(path)
    assert cw.read_table(path, date_order="year-first")["x"][0] == dt.date(2024, 1, 15)
    path = write_file(make_csv("13/02/69", "14/03/70", "5 Sept 2024"))
    assert "1970 to 2069" in collect_warnings(cw.read_table, path)
    assert cw.read_table(path)["x"].dt.year().to_list() == [2069, 1970, 2024]


@pytest.mark.parametrize(
    ("above", "below"), [("# one, two\n# more\n", ""), ("", "Source: a survey,\n"), ("", "\nNote: none\n")]
)
def test_comments_around_narrow_table_are_skipped(write_file, above, below):
    assert (
        cw.read_table(write_file(above + "x,y\n" + "1,a\n2,b\n" * 9 + below)).rows()
        == [(1, "a"), (2, "b")] * 9
    )


def test_ambiguous_title_raises_unless_target_identifies_header(write_file):
    path = write_file("Report,March\n\nx,y\n" + "1,a\n2,b\n" * 9)
    with pytest.raises(cw.InputError, match="skip_rows="):
        cw.read_table(path)
    assert fit_unpruned(path, "y").feature_names_in_.tolist() == ["x"]
