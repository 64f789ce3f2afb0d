"""Finding where a table's header and rows begin, in delimited text and workbooks alike."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

from clearwood.data.schema import ColumnType, generate_names
from clearwood.data.values import is_numeric_null_token, normalize_text
from clearwood.exceptions import InputError, format_source_option, truncate_text
from clearwood.io.formats.base import OpenRequest, deduplicate_names
from clearwood.io.table import TableLayout
from clearwood.utils.messages import WarningCollector

type Row = list[str]

# A loose match for a formatted number, a date or a time.
_NUMERIC_LIKE = re.compile(
    r"[-+\u2212(]?[$€£¥]? ?[.,]?\d[\d.,:/' \u00a0\u202fTZeE+-]*[%)$€£¥]?|[-+]?inf(inity)?", re.IGNORECASE
)
_MAX_ROWS_ABOVE = 30
_ORANGE_TYPES: dict[str, ColumnType] = {
    "c": "number",
    "continuous": "number",
    "d": "category",
    "discrete": "category",
}
_ORANGE_OTHER_TYPES = {"", "s", "string", "t", "time"}
_ORANGE_ROLES = {"", "c", "class", "m", "meta", "i", "ignore"}


def list_nonempty_cells(row: Row) -> Row:
    return [cell for cell in row if cell.strip()]


def is_numeric_like(cell: str) -> bool:
    return len(cell) < 400 and _NUMERIC_LIKE.fullmatch(cell) is not None


def is_rule_line(row: Row) -> bool:
    """Return True for a line that draws a border, such as ---,--- or +===+."""
    text = "".join(row)
    return (
        not text.strip("-=+:|_ \t")
        and any(run in text for run in ("---", "==="))
        and any(len(cell) > 2 for cell in row)
    )


class RowProfile:
    """The shape of the later of `rows`, which are certainly data: width, numeric columns and density."""

    def __init__(self, rows: list[Row]) -> None:
        later_rows = rows[min(len(rows) // 2, _MAX_ROWS_ABOVE) :]
        widths = Counter(map(len, later_rows))
        all_widths = Counter(len(row) for row in rows if len(row) > 1)
        # In a short table, the later rows may be mostly a footer.
        self.width = max(widths, key=lambda width: (widths[width] + all_widths[width], width))
        self.rows = [row for row in later_rows if len(row) == self.width]
        self.numeric_columns = []
        for index, column in enumerate(zip(*self.rows[:40], strict=True)):
            cells = [cell for cell in column if not is_numeric_null_token(cell)]
            if 2 * sum(map(is_numeric_like, cells)) > len(cells):
                self.numeric_columns.append(index)
        nonempty_ends = (index + 1 for row in self.rows for index, cell in enumerate(row) if cell)
        self.used_width = max(nonempty_ends, default=self.width)
        self.n_nonempty = median_low(len(list_nonempty_cells(row)) for row in self.rows)

    def count_numeric_cells(self, row: Row) -> tuple[int, int]:
        """Return how many numbers and how many other values `row` has in the numeric columns."""
        cells = [row[index].strip() for index in self.numeric_columns if index < len(row)]
        cells = [cell for cell in cells if not is_numeric_null_token(cell)]
        n_numbers = sum(map(is_numeric_like, cells))
        return n_numbers, len(cells) - n_numbers

    def has_numbers(self, row: Row) -> bool:
        n_numbers, n_others = self.count_numeric_cells(row)
        return n_numbers > n_others

    def has_text_for_numbers(self, row: Row) -> bool:
        n_numbers, n_others = self.count_numeric_cells(row)
        return n_others > n_numbers


@dataclass
class HeaderInfo:
    layout: TableLayout
    first_row: int  # of the data, among the rows that were examined
    cells: Row | None  # the header as written, if there is one
    profile: RowProfile


def find_header(rows: list[Row], locations: list[str], request: OpenRequest) -> HeaderInfo:
    """`rows` are the first that are neither blank nor rule lines, and `locations` says where each is."""
    rows = [[cell.strip() for cell in row] for row in rows]
    source = request.source
    warnings = request.warnings
    finder = _HeaderFinder(rows)
    profile = finder.profile
    named_row = finder.find_row_with_names(request.expected_names)
    is_start_known = source.skip_rows is not None
    if is_start_known:
        start = 0
    elif named_row is not None:
        start = named_row
    else:
        start = finder.find_first_row()
    has_header = source.header
    if has_header is None:
        has_header = named_row == start or _is_orange(rows[start:]) or finder.is_header(start)
    if not has_header:
        names = generate_names(profile.width)
        layout = TableLayout(names, has_header=False, unnamed=frozenset(names[profile.used_width :]))
        header = HeaderInfo(layout, first_row=start, cells=None, profile=profile)
    elif _is_orange(rows[start:]):
        header = HeaderInfo(_read_orange_layout(rows[start:], warnings), start + 3, rows[start], profile)
    else:
        first_row = start + 1
        while first_row < min(start + 3, len(rows) - 1) and finder.is_second_header(rows[first_row]):
            first_row += 1
        if named_row != start and not is_start_known:
            start = _choose_header_row(rows, start, first_row, locations)
        location = locations[min(start + 1, len(rows) - 1)]
        warnings.count(
            "Skipped", "row| of units or remarks below the header", first_row - start - 1, location
        )
        cells = _pad_header(rows[start], profile, warnings)
        names, unnamed = deduplicate_names(cells, warnings)
        header = HeaderInfo(TableLayout(names, unnamed=unnamed), first_row, cells, profile)
    title = truncate_text(" ".join(list_nonempty_cells(rows[0])), 40)
    warnings.count("Skipped", "row| above the table", start, f"{locations[0]}: {title!r}")
    return header


class _HeaderFinder:
    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.head = rows[:_MAX_ROWS_ABOVE]
        self.profile = RowProfile(rows)

    def _is_full(self, row: Row) -> bool:
        """Return True if `row` has too many cells to be a title or a remark."""
        profile = self.profile
        is_wide = len(row) >= min(profile.n_nonempty, profile.used_width - 1)
        is_dense = 2 * len(list_nonempty_cells(row)) > profile.n_nonempty
        return is_wide and is_dense and not row[0].endswith(":") and not self._is_comment(row)

    def _is_comment(self, row: Row) -> bool:
        """Return True if `row` starts with # and another row is the header.

        NumPy writes the header itself after a #.
        """
        return row[0].startswith("#") and any(
            self.profile.has_text_for_numbers(other)
            and not other[0].startswith("#")
            and len(other) == self.profile.width
            for other in self.head
        )

    def find_first_row(self) -> int:
        """Return the index of the header or, if there is none, of the first row of data."""
        profile = self.profile
        first_full = next((index for index, row in enumerate(self.head) if self._is_full(row)), 0)
        if profile.has_text_for_numbers(self.head[first_full]):
            return first_full
        for index, row in enumerate(self.head[:first_full]):
            if len(row) == profile.width and profile.has_numbers(row):
                return index
        return first_full

    def find_row_with_names(self, names: Sequence[str]) -> int | None:
        """Return the index of the row that has all `names`, unless it is a title or lies among the data."""
        expected = set(map(normalize_text, names))
        for index, row in enumerate(self.head if expected else []):
            if expected <= set(map(normalize_text, row)) and (len(expected) > 1 or self._is_full(row)):
                is_header = index <= self.find_first_row() or self.profile.has_text_for_numbers(row)
                return index if is_header or len(expected) > 2 else None
            if self.profile.has_numbers(row) and self._is_full(row) and len(expected) < 2:
                break
        return None

    def _count_repeats(self, row: Row, others: list[Row]) -> tuple[int, int]:
        """Return in how many text columns a cell of `row` recurs, and in how many only it does not."""
        if 5 * others.count(row) < len(others):  # Rare copies of a row may be repeats of the header.
            others = [other for other in others if other != row]
        n_repeated = 0
        n_outliers = 0
        for index in set(range(min(len(row), self.profile.width))) - set(self.profile.numeric_columns):
            cells = [other[index] for other in others if index < len(other)]
            if row[index] and row[index] in cells:
                n_repeated += 1
            elif row[index] and 2 * len(set(cells)) <= len(cells):
                n_outliers += 1
        return n_repeated, n_outliers

    def is_header(self, index: int) -> bool:
        row = self.rows[index]
        n_numbers, n_texts = self.profile.count_numeric_cells(row)
        n_repeated, n_outliers = self._count_repeats(row, self.rows[index + 1 :])
        if n_numbers == 0:
            has_one_repeat = n_repeated == 1 and len(row) > 4 and len(set(row)) == len(row)
            return n_texts > 0 or n_repeated <= n_outliers or has_one_repeat
        if n_texts:
            return n_texts >= n_numbers or n_texts + n_outliers > n_repeated
        # Names that are numbers: years, or the positions that pandas writes.
        numbers = [
            row[column] for column in self.profile.numeric_columns if column < len(row) and row[column]
        ]
        is_sequence = all(map(str.isdecimal, numbers)) and all(
            int(second[:18]) == int(first[:18]) + 1 for first, second in pairwise(numbers)
        )
        return is_sequence and n_repeated == 0 and (len(numbers) > 3 or (len(numbers) > 1 and n_outliers > 0))

    def is_second_header(self, row: Row) -> bool:
        """Return True for a row of units or descriptions: no cell of it is like the others of its column."""
        profile = self.profile
        n_numbers, n_texts = profile.count_numeric_cells(row)
        n_repeated, n_outliers = self._count_repeats(row, [other for other in self.rows if other != row])
        if n_numbers or n_repeated:
            return False
        nonempty_columns = [index for index, cell in enumerate(row[: profile.width]) if cell]
        has_only_dashes = {row[index] for index in nonempty_columns} == {"-"}  # No column has a unit.
        if len(nonempty_columns) > 1 and has_only_dashes:
            return all(other[nonempty_columns[0]] != "-" for other in profile.rows)
        if not n_texts:
            is_description = all(
                len(row[index]) > max(len(other[index]) for other in profile.rows)
                for index in nonempty_columns
            )
            return (
                n_outliers > 1
                and len(profile.rows) >= 10
                and (is_description or bool(profile.numeric_columns))
            )
        has_only_units = (
            set(nonempty_columns) <= set(profile.numeric_columns) < set(range(profile.used_width))
        )
        n_nonempty = len(nonempty_columns)
        return (
            n_texts + n_outliers > 1
            or has_only_units
            or n_nonempty == 1 < profile.used_width
            or n_nonempty == profile.used_width > 2
        )


def _choose_header_row(rows: list[Row], start: int, stop: int, locations: list[str]) -> int:
    """Of several rows of text above the data, return the one that names the largest number of columns."""
    sizes = [len(set(list_nonempty_cells(row))) for row in rows[start:stop]]
    first, *others = [start + offset for offset, size in enumerate(sizes) if size == max(sizes)]

    def count_phrases(index: int) -> int:
        return sum(bool(re.search(r'[\s"]', cell)) for cell in rows[index])

    # Survey tools write identifiers, and then the questions that they stand for.
    has_descriptions = not count_phrases(first) and all(
        2 * count_phrases(index) > max(sizes) for index in others
    )
    if not has_descriptions and any(rows[index] != rows[first] for index in others):
        raise InputError(
            f"{locations[first]} and the row after it could each be the header. "
            f"Pass the number of lines before the header as {format_source_option('skip_rows')}."
        )
    return first


def _pad_header(cells: Row, profile: RowProfile, warnings: WarningCollector) -> Row:
    has_unique_first_column = len({row[0] for row in profile.rows}) == len(profile.rows) > 1
    if len(cells) == profile.used_width - 1 and has_unique_first_column:
        warnings.add(
            "The header is one name short, so the first column was taken as row names, as R writes them."
        )
        return ["", *cells]
    if len(cells) >= profile.used_width:
        return cells + [""] * (profile.width - len(cells))
    return cells


def _is_orange(rows: list[Row]) -> bool:
    """Orange's files have a row of types and a row of roles below the names."""
    return (
        len(rows) > 2
        and bool(set(rows[2]) & {"class", "meta"})
        and set(rows[2]) <= _ORANGE_ROLES
        and all(cell in _ORANGE_TYPES or cell in _ORANGE_OTHER_TYPES or " " in cell for cell in rows[1])
    )


def _read_orange_layout(rows: list[Row], warnings: WarningCollector) -> TableLayout:
    names, unnamed = deduplicate_names(rows[0], warnings)
    layout = TableLayout(names, unnamed=unnamed)
    for name, type_name in zip(names, rows[1], strict=False):
        if type_name not in _ORANGE_OTHER_TYPES:
            layout.declared_types[name] = _ORANGE_TYPES.get(type_name, "category")
    for name, role in zip(names, rows[2], strict=False):
        if role in ("c", "class"):
            layout.target = name
        elif role:
            layout.declared_types[name] = "ignored"
    return layout
