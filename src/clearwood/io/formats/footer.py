"""Finding the rows below a table that are not data: totals, row counts, rule lines and notes."""

import re
from collections.abc import Sequence

from clearwood.data.values import is_numeric_null_token
from clearwood.io.formats.header import Row, RowProfile, is_numeric_like, is_rule_line, list_nonempty_cells

MAX_FOOTER_ROWS = 40
_AGGREGATES = "total|sum|average|avg|mean|summe|gesamt|totale|totaal|somme|suma"
_TOTAL = re.compile(
    rf"(grand |sub)?({_AGGREGATES})s?:?( ?\([\d,. ]+ \w+\))?",
    re.IGNORECASE,
)
_ROW_COUNT = re.compile(r"\(?[\d,.]+ (rows?|records?)\b.*", re.IGNORECASE)
_NOTE = re.compile(r"[#*©(].*\s.*|[^\W\d][\w .]*:(\s.*)?|©.*", re.DOTALL)


class FooterFinder:
    """A footer starts at a row that is unlike the table's, and has no full row after that."""

    def __init__(self, profile: RowProfile, body_rows: Sequence[Row]) -> None:
        self.profile = profile
        # A short table's last rows may be its footer, so only full rows describe the first column.
        full_rows = [row for row in body_rows if not self._is_sparse(row)]
        while full_rows and _has_total_label(full_rows[-1]):
            full_rows.pop()
        self.first_cells = {row[0].strip() for row in full_rows}
        self.total_cells = {
            cell for row in full_rows for cell in row if len(cell) < 12 and _TOTAL.fullmatch(cell)
        }
        self.has_phrases = any(" " in cell for cell in self.first_cells)
        self.has_notes = any(map(_NOTE.fullmatch, self.first_cells))

    def _is_sparse(self, row: Row) -> bool:
        if len(row) < self.profile.used_width:
            return True
        n_nonempty = len(list_nonempty_cells(row))
        if n_nonempty < self.profile.n_nonempty and self.profile.has_text_for_numbers(row):
            return True
        return self.profile.used_width > 1 and n_nonempty <= max(self.profile.n_nonempty // 2, 1)

    def _is_total_row(self, row: Row) -> bool:
        """Return True for a row that starts with a label such as Total, which no data row has."""
        return (
            _has_total_label(row)
            and bool(self.first_cells)
            and list_nonempty_cells(row)[0].strip() not in self.total_cells
        )

    def _is_footer_start(self, row: Row, follows_blank: bool) -> bool:
        first_cell = row[0].strip()
        if self._is_total_row(row) or is_rule_line(row):
            return True
        if (
            not first_cell
            or first_cell in self.first_cells
            or is_numeric_like(first_cell)
            or is_numeric_null_token(first_cell)
        ):
            return False
        is_only_cell = len(list_nonempty_cells(row)) == 1
        if is_only_cell and _ROW_COUNT.fullmatch(first_cell):
            return True
        if self.profile.used_width == 1 or self.profile.has_numbers(row):
            return False
        if _NOTE.fullmatch(first_cell) and not self.has_notes:
            return is_only_cell or first_cell.endswith(":") or len(row) < self.profile.used_width
        differs_from_column = " " in first_cell and (
            0 in self.profile.numeric_columns or not self.has_phrases
        )
        return self._is_sparse(row) and (follows_blank or (is_only_cell and differs_from_column))

    def is_data(self, row: Row) -> bool:
        """Return True if no footer can reach back past `row`."""
        if not list_nonempty_cells(row):
            return False
        is_short = (
            len(row) < self.profile.used_width or len(list_nonempty_cells(row)) == 1 < self.profile.used_width
        )
        is_sparse_text = (
            self._is_sparse(row)
            and not self.profile.has_numbers(row)
            and row[0].strip() not in self.first_cells
        )
        return not (is_short or is_sparse_text or self._is_footer_start(row, follows_blank=False))

    def find_start(self, rows: Sequence[Row]) -> int:
        """Return the index in `rows`, which end the table, of the footer's first row, or `len(rows)`."""
        start = len(rows)
        for index in reversed(range(max(len(rows) - MAX_FOOTER_ROWS, 0), len(rows))):
            row = rows[index]
            if self.is_data(row):
                break
            follows_blank = index > 0 and not list_nonempty_cells(rows[index - 1])
            if list_nonempty_cells(row) and self._is_footer_start(row, follows_blank):
                start = index
            elif (row and row[0].strip() in self.first_cells - {""}) or self.profile.has_numbers(row):
                break  # A short row of data, which is an error and not a note.
        return start


def _has_total_label(row: Row) -> bool:
    """Return True for a row that starts with a word such as Total, and has no other."""
    texts = [cell.strip() for cell in row if any(map(str.isalpha, cell))]
    return (
        len(texts) == 1
        and bool(_TOTAL.fullmatch(texts[0]))
        and list_nonempty_cells(row)[0].strip() == texts[0]
    )
