"""Property tests of the parsers: any input gives the correct values or an InputError."""

import csv
import datetime as dt
import io
import tomllib
from collections import Counter
from contextlib import suppress
from operator import is_not_none

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clearwood as cw
from clearwood.data.metadata import ParseOptions
from clearwood.data.parsing.numbers import parse_numbers
from clearwood.data.parsing.temporal import parse_times
from clearwood.data.parsing.text import scan_text, to_text_array
from clearwood.data.values import NULL_TOKENS, NUMERIC_NULL_TOKENS, is_numeric_null_token
from clearwood.io.dataset import open_dataset
from clearwood.io.formats.c45 import parse_names
from clearwood.io.formats.delimited import DelimitedReader
from clearwood.io.formats.records import find_record_ends
from clearwood.io.schema_file import ColumnEntry, SchemaFile
from clearwood.io.table import ReadRequest

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")


def generate_token_strings(*tokens):
    """Return a strategy for concatenations of `tokens`."""
    return st.lists(st.sampled_from(tokens), max_size=40).map("".join)


DELIMITED_TEXT = generate_token_strings(
    *",,,;;\t|  \n\n\n\r\"'?.-:0123aB\x00é\ufeff",
    "NA",
    "1,5",
    "2024-01-02",
    "1/2/03",
    "10:30",
    "Total",
    "true",
    " kg",
    "sep=",
    "1e999",
    "^a$",
    "*",
)
ARFF_TEXT = generate_token_strings(
    *"{},'\"\\% \n\n?01a",
    "@attribute a ",
    "@attribute b numeric\n",
    "date ",
    "yyyy",
    "HH",
    "string\n",
    "{x,y}\n",
    "@data\n",
    "@outputs b\n",
)
JSON_TEXT = generate_token_strings(
    *'{}[],:\n\n1" ', '{"a":', '"b":', "null", "1.5", '"x"', "true", "}\n", "1e999", '"\\ud800"', "9" * 25
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers")


@pytest.fixture(scope="module")
def tree():
    return cw.TreeClassifier(pruning="none").fit({"a": [1, 2, 3, 3], "B": list("xyxy")}, [0, 1, 1, 0])


@pytest.mark.slow
@settings(max_examples=600)
@given(
    st.one_of(
        st.tuples(st.sampled_from(["t.csv", "t.data"]), DELIMITED_TEXT),
        st.tuples(st.just("t.csv"), DELIMITED_TEXT.map("a,B\n1,x\n".__add__)),
        st.tuples(st.just("t.arff"), ARFF_TEXT),
        st.tuples(st.just("t.arff"), ARFF_TEXT.map("@attribute a {x,0}\n@attribute b real\n@data\n".__add__)),
        st.tuples(st.just("t.jsonl"), JSON_TEXT),
        st.tuples(st.just("t.bin"), st.binary(max_size=30)),
    ),
    st.sampled_from([None, "skip", "pad"]),
)
def test_arbitrary_content_is_read_or_raises_input_error(directory, tree, named_content, bad_rows):
    name, content = named_content
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    source = cw.Source(directory / name, bad_rows=bad_rows)
    with suppress(cw.InputError):
        assert isinstance(cw.read_table(source), pl.DataFrame)
    with suppress(cw.InputError):
        assert set(tree.predict(source)) <= {0, 1}
    with suppress(cw.InputError):
        assert cw.TreeClassifier(pruning="none").fit(source, -1).get_n_leaves() > 0


@given(generate_token_strings(*"ab:,.|\\ \n\n", "continuous", "ignore"))
def test_names_file_is_parsed_or_ignored(text):
    declarations = parse_names(text)
    assert declarations is None or (declarations.classes and declarations.attributes)


@settings(max_examples=400)
@given(generate_token_strings(*'""",,\n\nab '))
def test_record_ends_match_csv_module(text):
    lines = [*text.splitlines(keepends=True)[: text.count("\n")], "\n"]
    is_record_end = find_record_ends("".join(lines).encode(), ",")
    if is_record_end is not None:
        reader = csv.reader([*lines, "\n"])
        expected = [reader.line_num - 1 for _ in reader if reader.line_num <= len(lines)]
        assert np.flatnonzero(is_record_end).tolist() == expected


@pytest.mark.slow
@settings(max_examples=400)
@given(generate_token_strings(*'"",,,\n\nab1 ', '"a",', '"b"\n', "1,2\n", '\\"'), st.sampled_from([3, 1000]))
def test_fast_parser_matches_slow_parser_at_any_block_size(directory, text, block_bytes):
    (directory / "rows").write_text("p,q\n" + text)

    def read_cells(max_bytes):
        try:
            table = open_dataset(cw.Source(directory / "rows", separator=",", header=True, skip_rows=0)).table
            batches = table.iter_batches(ReadRequest(max_bytes=max_bytes))
            columns = ([column.to_series() for column in batch.columns] for batch in batches)
            return [
                [(cell or "").strip() for cell in row]
                for series in columns
                for row in zip(*series, strict=True)
            ]
        except cw.InputError as error:
            return str(error)

    actual = read_cells(block_bytes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DelimitedReader, "parse_with_polars", lambda *_: None)
        assert actual == read_cells(1000)


@given(
    st.lists(
        st.tuples(
            generate_token_strings(*'xy,;"\n ').map("w{}w".format),
            st.integers(-(2**63), 2**63 - 1),
            st.floats(allow_nan=False),
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t|"),
)
def test_csv_module_output_round_trips(directory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("text", "integer", "real"), *rows])
    (directory / "t.csv").write_bytes(text.getvalue().encode())
    table = cw.read_table(directory / "t.csv", separator=separator, decimal="point")
    assert [(cell.split(), *rest) for cell, *rest in table.rows()] == [
        (cell.split(), *rest) for cell, *rest in rows
    ]


@given(st.decimals(-(10**12), 10**12, places=2), st.sampled_from([",.", " .", "'.", ".,", "\u00a0,"]))
def test_numbers_with_thousands_separators_are_parsed(number, separators):
    text = f"{number:,}".translate(str.maketrans(",.", separators))
    decimal_mark = "point" if separators[1] == "." else "comma"
    assert parse_numbers(pl.Series([text]), [decimal_mark])[decimal_mark][0] == float(number)


@given(
    st.datetimes().filter(lambda timestamp: timestamp.year > 999),
    st.sampled_from(["%Y-%m-%dT", "%d/%m/%Y ", "%d %b %Y, ", "%B %d, %Y "]),
)
def test_formatted_datetimes_round_trip(timestamp, date_format):
    text = pl.Series([timestamp.strftime(date_format + "%H:%M:%S.%f")])
    assert parse_times(text, ["day-first"])["day-first"][0] == timestamp


TIME_FORMATS = ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d  %H:%M", "%m/%d/%Y", "%d/%m/%y %H:%M"]
TIME_FORMATS += ["%a, %d %b %Y %H:%M:%S GMT", " %d %B %Y ", "%d days %H:%M:%S", "PT%HH", "week %W", ""]


@given(
    st.lists(st.datetimes(dt.datetime(1990, 1, 1), dt.datetime(2050, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(TIME_FORMATS),
    st.sampled_from([1, 2000]),
)
@settings(max_examples=40)
def test_time_column_matches_its_values_parsed_beside_an_invalid_one(timestamps, time_format, n_repeats):
    """An invalid value has a shape of its own, which rules out the paths for uniform columns."""
    orders = ["day-first", "month-first", "year-first"]
    texts = [timestamp.strftime(time_format) for timestamp in timestamps]
    actual = parse_times(pl.Series([None, *texts] * n_repeats), orders)
    for order in orders:
        expected = [parse_times(pl.Series([text, "?"]), [order])[order][0] for text in texts]
        assert actual[order].to_list() == [None, *expected] * n_repeats


def test_most_frequent_time_type_wins_in_a_column_of_repeated_values():
    text = pl.Series(["2024-01-01"] * 3000 + ["10:00", "11:00"])
    parsed = parse_times(text, ["day-first"])["day-first"]
    assert parsed.to_list() == [dt.date(2024, 1, 1)] * 3000 + [None, None]


@given(st.text(), st.lists(st.text()))
def test_schema_file_is_valid_toml_for_any_strings(name, values):
    document = tomllib.loads(SchemaFile(name, {name: ColumnEntry("category", values)}).to_toml())
    assert document == {"target": name, "columns": {name: {"type": "category", "values": values}}}


CELLS = st.one_of(
    st.none(),
    st.text("0019.- ", min_size=1, max_size=4),
    st.builds(
        "{0}{1}{0}".format,
        st.sampled_from(["", " ", "\u00a0"]),
        st.sampled_from(sorted({*NUMERIC_NULL_TOKENS, *NULL_TOKENS, "NAN", "n.b.", "nan1"})),
    ),
)


@given(st.lists(CELLS, max_size=12), st.sampled_from(["number", "time"]))
def test_null_tokens_are_counted_as_in_python(cells, type_class):
    statistics, _ = scan_text(to_text_array(cells), type_class, ParseOptions(), str)
    assert statistics.null_tokens == Counter(filter(is_numeric_null_token, filter(is_not_none, cells)))


@given(st.lists(st.from_regex(r" ?[019]{1,3}", fullmatch=True), min_size=1, max_size=5))
def test_padded_integers_are_found_as_in_python(cells):
    statistics, _ = scan_text(to_text_array(cells), "number", ParseOptions(), str)
    expected = next((cell for cell in cells if cell.strip() != str(int(cell))), None)
    assert (statistics.first_padded_integer and statistics.first_padded_integer.value) == expected


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize("name", ["^a$", "^.*$", "*"])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [("7", 7), ("7.25", 7.25), ('"($1,200.50)"', -1200.5), ('"two,\nlines"', "two,\nlines")],
)
def test_column_name_is_not_a_polars_pattern(tmp_path, name, cell, expected):
    path = tmp_path / "rows.csv"
    path.write_text(f"{name},b\n" + f"{cell},1\nNA,\n" * 20)
    frame = cw.read_table(path)
    assert frame.columns == [name, "b"]
    assert frame.rows() == [(expected, 1), (None, None)] * 20
