"""Decimal marks, date orders and units are read alike from every source, and never change silently."""

import warnings
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit_tree(values, labels):
    return cw.TreeClassifier().fit({"v": values * 50}, list(labels) * 50)


def test_text_cells_with_decimal_comma_parse_point_as_thousands():
    frame = pl.DataFrame({"v": ["1.234", "900,5", "3,25", "2.500"] * 20, "y": list("ab") * 40})
    frame.write_excel("table.xlsx")
    frame.write_ndjson("table.jsonl")
    for path in ("table.xlsx", "table.jsonl"):
        assert cw.read_table(path)["v"][:4].to_list() == [1234, 900.5, 3.25, 2500]


def test_numeric_cells_keep_decimal_point_in_comma_column():
    with xlsxwriter.Workbook("table.xlsx") as workbook:
        workbook.add_worksheet().write_column(0, 0, ["v", *[1.234, "900,5", "3,25"] * 20])
    Path("table.jsonl").write_text('{"v": 1.234}\n{"v": "900,5"}\n{"v": "3,25"}\n' * 20)
    for path in ("table.xlsx", "table.jsonl"):
        assert cw.read_table(path)["v"][:3].to_list() == [1.234, 900.5, 3.25]


@pytest.mark.parametrize(
    ("training", "scored"),
    [(["13/02/2024", "02/06/2024"], ["02/06/2024", "12/25/2024"]), (["1,200.5", "900"], ["1,200", "3,5"])],
)
def test_format_change_since_training_warns(training, scored):
    tree = fit_tree(training, "ab")
    with pytest.warns(cw.DataNotice, match="in training, but some values here"):
        tree.predict({"v": scored})
    with pytest.warns(cw.DataNotice, match="in training, but some values here"):
        tree.predict_one({"v": scored[-1]})


@pytest.mark.parametrize(("training", "scored"), [(["5 kg", "50 kg"], "$50"), (["$5", "$50"], "50%")])
def test_unit_and_currency_mismatch_raises(training, scored):
    with pytest.raises(cw.InputError, match="in training, but here is in"):
        fit_tree(training, "ab").predict({"v": [scored]})


def test_zero_needs_no_percent_sign():
    tree = fit_tree(["0", "5%", "50%", "80%"], "aabb")
    assert tree.predict({"v": [0.0, 0.04, 0.6]}).tolist() == list("aab")
    assert "0.45 for 45%" in tree.export("sql")
    with pytest.warns(cw.DataNotice, match="has no unit here"):
        tree.predict_one({"v": "15"})


def test_booleans_in_file_match_binary_integer_column():
    Path("scored.csv").write_text("v\nTrue\nfalse\n1\n")
    assert fit_tree([1, 0], "ab").predict("scored.csv").tolist() == list("aba")


def test_keys_that_differ_in_case_are_one_column():
    rows = [{"v": 70}, {"V": 70}, {"V": 10}, {"v": 10}]
    assert fit_tree([10, 80], "ab").predict(rows).tolist() == list("bbaa")


def test_case_variants_in_one_row_stay_separate_columns():
    rows = [{"ab": 1}, {"Ab": 2, "AB": 3}]
    assert cw.TreeClassifier().fit(rows, ["a", "b"]).feature_names_in_.tolist() == ["ab", "AB"]


def test_pipe_starting_at_midnight_learns_times_of_day(cli):
    midnights = "2024-01-01 00:00:00,a\n2024-01-01 00:00:00,b\n" * 550
    later_rows = "2024-01-02 03:00:00,a\n2024-01-02 15:00:00,b\n" * 1000
    stdin = f"v,y\n{midnights}{later_rows}".encode()
    assert cli("stream", "-", "-t", "y", "-o", "model.cw", stdin=stdin).code == 0
    assert cw.load("model.cw").predict({"v": ["2024-01-02 03:00", "2024-01-02 15:00"]}).tolist() == ["a", "b"]


def test_date_stream_warns_of_later_time_of_day():
    model = cw.StreamTreeClassifier()
    with warnings.catch_warnings(action="error"):
        model.learn_one({"v": "2024-01-01"}, "a")
        model.learn_one({"v": "2024-01-02 00:00:00"}, "a")
    with pytest.warns(cw.DataNotice, match="began with dates"):
        model.learn_one({"v": "2024-01-01 15:00"}, "b")


@pytest.mark.parametrize(
    "values", [["New York", "Los Angeles"], ["2024-01-01 10:00:00", "2024-01-02 11:00:00"]]
)
def test_one_column_with_spaces_is_not_split(values):
    Path("table.csv").write_text("\n".join(["v", *values * 5, ""]))
    frame = cw.read_table("table.csv")
    assert (frame.columns, frame.height) == (["v"], 10)


@pytest.mark.parametrize(("above", "below"), [(",-,-\n", ""), ("", "Total,1770,\nAverage,29.5,\n")])
def test_rows_of_units_and_aggregates_are_not_data(above, below):
    body = "".join(f"name {index % 5},{index},{index % 2}\n" for index in range(60))
    Path("table.csv").write_text(f"name,amount,y\n{above}{body}{below}")
    assert cw.read_table("table.csv")["amount"].to_list() == list(range(60))
