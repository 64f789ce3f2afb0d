"""One table gives the same tree in every file format and dialect."""

import datetime as dt
import gzip
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
NAMES = ["town", "amount", "count", "day", "member", "label"]


def make_table(n_rows=240):
    random = np.random.default_rng(0)
    town = random.choice(["Århus", "New York", "Bonn", None], n_rows).tolist()
    is_missing = random.random(n_rows) < 0.1
    values = (random.normal(size=n_rows) * 4000).round(2).tolist()
    amount = [None if is_null else value for is_null, value in zip(is_missing, values, strict=True)]
    count = random.integers(0, 3000, n_rows)
    days = random.integers(0, 300, n_rows)
    member = random.random(n_rows) < 0.5
    score = (
        [name == "Århus" for name in town]
        + np.array([value is None or value > 500 for value in amount], int)
        + (count > 1500)
        + (days > 150)
        + member
    )
    dates = [dt.date(2024, 1, 1) + dt.timedelta(int(day)) for day in days]
    return pl.DataFrame(
        [town, amount, count, dates, member, np.where(score > 2, "yes", "no")], NAMES, orient="col"
    )


TABLE = make_table()


def format_table(
    separator=",",
    format_number=str,
    format_date=str,
    null_token="",
    format_string=str,
    header=NAMES,
    line_end="\n",
    quotes_all=False,
):
    """Return TABLE as delimited text."""
    formatters = {
        float: format_number,
        int: format_number,
        dt.date: format_date,
        str: format_string,
        bool: str,
    }
    delimiter = (separator.strip() or " ")[0]

    def format_cell(value):
        return null_token if value is None else formatters[type(value)](value)

    def format_line(cells):
        quoted_cells = (f'"{cell}"' if quotes_all or delimiter in cell else cell for cell in cells)
        return separator.join(quoted_cells) + line_end

    rows = [list(map(format_cell, row)) for row in TABLE.rows()]
    return "".join(map(format_line, [header, *rows] if header else rows))


def insert_lines(content, index, new_lines):
    lines = content.splitlines(keepends=True)
    return "".join([*lines[:index], new_lines, *lines[index:]])


def format_european_number(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def make_arff(rows):
    return (
        "% a comment\n"
        "@RELATION 'some table'\n\n"
        "@attribute town {Bonn, 'New York', Århus}\n"
        "@ATTRIBUTE\t'amount' REAL\n"
        "@attribute count integer [0, 3000]\n"
        '@attribute day date "dd.MM.yyyy"\n'
        "@attribute member {False,True}\n"
        "@attribute label{no,yes}\n"
        "@data\n" + rows
    )


ARFF_ROWS = format_table(null_token="?", header=None, format_date="{:%d.%m.%Y}".format, format_string=repr)
TEXT_FORMS = {
    "clean": format_table(),
    "semicolons": format_table(";"),
    "tabs": format_table("\t"),
    "pipes": format_table("|"),
    "runs of spaces": format_table("   ", null_token="?"),
    "padding": format_table(" , "),
    "space before quotes": format_table(", ", quotes_all=True),
    "all quoted": format_table(quotes_all=True),
    "CRLF": format_table(line_end="\r\n"),
    "CR": format_table(line_end="\r"),
    "no last line end": format_table().rstrip(),
    "title": "Members, by town\n\n" + format_table(),
    "title padded by a spreadsheet": "Members;;;;;\nExported:;2024-01-01;;;;\n;;;;;\n" + format_table(";"),
    "separator hint": "sep=;\n" + format_table(";"),
    "group names": "who,sums,,when,who,\n" + format_table(),
    "units": insert_lines(format_table(), 1, ",EUR,pieces,,,\n"),
    "blank rows": insert_lines(format_table(), 90, "\n   \n,,,,,\n") + "\n\n",
    "repeated header": insert_lines(format_table(), 90, "Second half\n" + ",".join(NAMES) + "\n"),
    "totals": format_table() + "Total,123.5,4567,,,\n",
    "trailing empty columns": format_table(line_end=",,\n"),
    "trailing separator in the rows only": ",".join(NAMES) + "\n" + format_table(line_end=",\n", header=None),
    "decimal commas": format_table(";", format_number=lambda value: str(value).replace(".", ",")),
    "decimal commas in quotes": format_table(",", format_number=lambda value: str(value).replace(".", ",")),
    "thousands commas": format_table(format_number="{:,}".format),
    "thousands points": format_table(";", format_number=format_european_number),
    "thousands spaces": format_table(
        ";", format_number=lambda value: format_european_number(value).replace(".", "\u00a0")
    ),
    "accounting": format_table(format_number=lambda value: f"(${-value:,})" if value < 0 else f"${value:,}"),
    "units in cells": format_table(format_number="{} kg".format),
    "day first": format_table(format_date="{:%d/%m/%Y}".format),
    "month first": format_table(format_date=lambda day: f"{day.month}/{day.day}/{day:%y}"),
    "dotted dates": format_table(format_date="{:%d.%m.%Y}".format),
    "month names": format_table(format_date="{:%d-%b-%Y}".format),
    "long dates": format_table(format_date="{:%B %d, %Y}".format),
    **{
        f"missing as {token}": format_table(null_token=token)
        for token in ("?", "NA", "null", "n/a", "NaN", " ")
    },
    "case and padding": format_table()
    .replace("Bonn", "BONN ", 5)
    .replace(",yes", ", Yes", 4)
    .replace(",no", ",NO", 3),
    "decomposed accents": format_table().replace("Å", "A\u030a", 7),
    "JSON Lines": TABLE.write_ndjson(),
    "JSON Lines without null keys": "\n\n".join(
        json.dumps({key: value for key, value in row.items() if value is not None}, default=str)
        for row in TABLE.to_dicts()
    ),
}
BYTE_FORMS = {
    **{name: form.encode() for name, form in TEXT_FORMS.items()},
    **{
        encoding: format_table(line_end="\r\n").encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "cp1252")
    },
    "utf-16 big-endian": ("\ufeff" + format_table()).encode("utf-16-be"),
    "gzip": gzip.compress(format_table().encode()),
}


@pytest.fixture(scope="module")
def expected_tree():
    tree = cw.TreeClassifier(pruning="none").fit(TABLE, "label")
    assert tree.feature_importances_.all()
    return tree


@pytest.fixture(params=["one block", "many blocks"])
def any_block_size(request, set_block_bytes):
    if request.param == "many blocks":
        set_block_bytes(700)


def assert_same_tree(path, expected_tree, target="label"):
    assert cw.TreeClassifier(pruning="none").fit(path, target).export("json") == expected_tree.export("json")
    assert expected_tree.apply(path).tolist() == expected_tree.apply(TABLE).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("form", BYTE_FORMS)
def test_text_dialects_give_same_table_and_tree(form, expected_tree, tmp_path, any_block_size):
    path = tmp_path / "table.txt"
    path.write_bytes(BYTE_FORMS[form])
    assert cw.read_table(path).select(NAMES).equals(TABLE)
    if form != "JSON Lines without null keys":  # There the columns come in the order of first mention.
        assert_same_tree(path, expected_tree)


@pytest.mark.parametrize("write_method", ["write_parquet", "write_ipc", "write_ipc_stream", "write_excel"])
def test_binary_formats_give_same_table_and_tree(write_method, expected_tree, tmp_path):
    getattr(TABLE, write_method)(tmp_path / "table.bin")
    assert cw.read_table(tmp_path / "table.bin").equals(TABLE)
    assert_same_tree(tmp_path / "table.bin", expected_tree)


def to_sparse_row(row):
    default_cells = ("0", "False", "'no'", "'Bonn'")
    entries = [f"{index} {cell}" for index, cell in enumerate(row.split(",")) if cell not in default_cells]
    return "{" + ", ".join(entries) + "}"


@pytest.mark.parametrize(
    "rows", [ARFF_ROWS, "% more\n" + "\n".join(map(to_sparse_row, ARFF_ROWS.splitlines()))]
)
def test_dense_and_sparse_arff_give_same_table(rows, tmp_path, any_block_size):
    (tmp_path / "table.arff").write_text(make_arff(rows), "utf-8")
    assert cw.read_table(tmp_path / "table.arff").with_columns(pl.col("member") == "True").equals(TABLE)


def test_arff_quoting_and_keel_keywords_are_parsed(tmp_path):
    path = tmp_path / "table.dat"
    header = (
        "@relation r\n@attribute 'a b' string\n@attribute y {0, 1}\n@attribute c {NA,na}\n"
        "@inputs c\n@outputs y\n@data\n"
    )
    path.write_text(header + "'it\\'s, 5%', 0, NA % remark\n\"x\",1,na\n<null>,1,?\n")
    assert cw.read_table(path).rows() == [("it's, 5%", "0", "NA"), ("x", "1", "na"), (None, "1", None)]


@pytest.mark.parametrize("class_first", [False, True])
def test_c45_files_use_names_file_declarations(class_first, cli, expected_tree):
    Path("t.names").write_text(
        "| About it.\nno, yes.\n\ntown: Bonn, New York,\n  Århus.\namount: continuous.\n"
        "count: continuous. | pieces\nday: date.\nmember: True, False.\n",
        "utf-8",
    )
    rows = format_table(", ", null_token="?", header=None)
    rows = re.sub(r"(.*), (\w+)\n", r"\2, \1\n", rows) if class_first else rows
    Path("t.data").write_text(rows, "utf-8")
    Path("t.test").write_text("|a remark\n" + rows.replace("\n", ".\n"), "utf-8")
    assert cli("train", "t.data", "-o", "m.cw", "--pruning", "none").code == 0
    assert cw.read_table("t.test").equals(cw.read_table("t.data"))
    assert cw.load("m.cw").apply("t.test").size == len(TABLE)
    assert cw.load("m.cw").score("t.test", "class") == 1
    assert cw.load("m.cw").get_n_leaves() == expected_tree.get_n_leaves()


def test_file_without_header_is_matched_by_position(expected_tree, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(format_table(header=None), "utf-8")
    tree = cw.TreeClassifier(pruning="none").fit(path, -1)
    assert tree.export("json") == re.sub(
        "|".join(f'(?<="){name}(?=")' for name in NAMES),
        lambda match: f"x{NAMES.index(match[0])}",
        expected_tree.export("json"),
    )
    assert (
        tree.apply(path).tolist() == expected_tree.apply(path).tolist() == expected_tree.apply(TABLE).tolist()
    )
    TABLE.drop("label").write_csv(path, include_header=False)
    assert tree.apply(path).tolist() == expected_tree.apply(TABLE).tolist()


def test_names_match_in_any_case(expected_tree, tmp_path):
    (tmp_path / "uppercase.csv").write_text(
        format_table(header=[f"{name.upper()} " for name in NAMES]), "utf-8"
    )
    assert expected_tree.score(tmp_path / "uppercase.csv", "label") == 1
    assert cw.TreeClassifier().fit(tmp_path / "uppercase.csv", "label").classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_glob_and_directory_give_same_tree(suffix, expected_tree, tmp_path):
    directory = tmp_path / "my files [2]"
    directory.mkdir()
    (directory / "_SUCCESS").touch()
    for index, part in enumerate(TABLE.iter_slices(20)):
        partition = part[:, ::-1] if index % 2 else part  # Every other file has its columns reversed.
        getattr(partition, f"write_{suffix}")(directory / f"part-{index}.{suffix}")
    assert_same_tree(directory, expected_tree)
    assert_same_tree(f"{tmp_path}/*/part-*.{suffix}", expected_tree)


def test_partitioned_directory_restores_partition_column(tmp_path):
    for (member,), part in TABLE.group_by("member"):
        (tmp_path / f"member={member}").mkdir()
        part.drop("member").write_parquet(tmp_path / f"member={member}" / "0.parquet")
    assert cw.read_table(tmp_path).select(NAMES).sort(NAMES).equals(TABLE.sort(NAMES))


def test_stdin_gives_same_tree_and_predictions(cli, expected_tree):
    arguments = ("--target", "-1", "-o", "m.cw", "--pruning", "none")
    assert cli("train", "-", *arguments, stdin=BYTE_FORMS["gzip"]).code == 0
    assert cw.load("m.cw").export("json") == expected_tree.export("json")
    output = cli("predict", "m.cw", "-", stdin=BYTE_FORMS["title"]).out
    assert output.split() == ["prediction", *TABLE["label"]]


def test_workbook_skips_cover_sheet_and_title(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Cover").write_column(0, 0, ["note", "draft", "final"])
        sheet = book.add_worksheet("Data")
        rows = [
            ["Measured"],
            [],
            ["x", "code"],
            [0.1234567890123, "007"],
            [],
            ["n/a", "010"],
            [1e-12, "007"],
            [3, "007"],
        ]
        for index, row in enumerate(rows):
            sheet.write_row(index + 1, 0, row)
    assert cw.read_table(path).rows() == [(0.1234567890123, "007"), (None, "010"), (1e-12, "007"), (3, "007")]
    assert cw.read_table(path, sheet="cover")["note"].to_list() == ["draft", "final"]
    with pytest.raises(ValueError, match="Did you mean 'Data'"):
        cw.read_table(path, sheet="Date")
