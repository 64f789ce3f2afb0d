"""A table's columns, prepared for growth in memory: as sorted attribute lists, or as codes for histograms."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from clearwood.data.table import TrainingData
from clearwood.learners.batch.entries import EntryLayout, make_entry_layout, make_row_entries, unpack_rows
from clearwood.learners.batch.histograms import CODED_COLUMN_DTYPE, MAX_UINT8_CODES, CodedColumns
from clearwood.learners.batch.scan import SortedLists
from clearwood.learners.batch.sorting import write_codes, write_keys, write_sorted_list
from clearwood.learners.batch.splits import MAX_FEW_VALUES
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

# A histogram is faster than a list if it is much shorter. The tree is the same either way.
_MIN_ROWS_PER_CODED_VALUE = 64


@dataclass(frozen=True, kw_only=True)
class PreparedColumns:
    layout: EntryLayout
    lists: SortedLists
    coded_groups: list[CodedColumns]
    values: dict[int, Array]  # the original values, by column
    first_rows: dict[int, Array]  # by coded numeric column: a row that has each code
    has_many_values: Array  # bool (columns,)
    thread_buffers: list[Array]  # int64 (rows,): one list's worth of memory for each thread

    @property
    def max_codes(self) -> int:
        return max((int(group.columns["n_codes"].max()) for group in self.coded_groups), default=1)

    def look_up_values(self, column: int, boundary_ids: Array) -> Array:
        """Return the original values of `column` at `boundary_ids`, which are codes or list entries."""
        first_rows = self.first_rows.get(column)
        rows = unpack_rows(boundary_ids, self.layout) if first_rows is None else first_rows[boundary_ids]
        return self.values[column][rows]


def prepare_columns(
    data: TrainingData, threads: Threads, max_coded_values: int | None = None
) -> tuple[PreparedColumns, Array]:
    """Sort or code each column of `data`. Also return an unranked entry for each row, in row order.

    A numeric column is coded if it has at most `max_coded_values` distinct values. By default, that limit
    follows from the number of rows.
    """
    table = data.table
    layout = make_entry_layout(table.n_rows, data.n_classes)
    row_entries = make_row_entries(data.labels, layout)
    max_distinct = max_coded_values or max(min(MAX_FEW_VALUES, table.n_rows // _MIN_ROWS_PER_CODED_VALUE), 1)
    category_code_counts = {
        column: table.schema.columns[column].unseen_code
        for column in table.columns
        if table.schema.columns[column].column_type == "category"
    }
    wide_columns = [column for column, n_codes in category_code_counts.items() if n_codes > MAX_UINT8_CODES]

    # A numeric column may go into either array. Memory pages are committed only when they are written.
    max_lists = len(table.columns) - len(category_code_counts)
    lists = SortedLists(np.empty((max_lists, table.n_rows), np.int64), np.empty(max_lists, np.int64))
    max_narrow = len(table.columns) - len(wide_columns)
    narrow = CodedColumns(
        np.empty((max_narrow, table.n_rows), np.uint8), np.empty(max_narrow, CODED_COLUMN_DTYPE)
    )
    thread_buffers = [np.empty(table.n_rows, np.int64) for _ in range(threads.count)]
    can_have_many_values = table.n_rows > MAX_FEW_VALUES
    list_counter = count()
    narrow_counter = count()
    first_rows_by_column = {}
    has_many_values = np.zeros(len(table.schema.columns), np.bool_)

    def store_codes(column: int, codes: Array, n_codes: int, is_ordered: bool) -> None:
        index = next(narrow_counter)
        narrow.codes[index] = codes
        narrow.columns[index] = (column, n_codes, is_ordered)

    def prepare_column(thread: int, column: int) -> None:
        if column in category_code_counts:
            store_codes(column, table.columns[column], category_code_counts[column], is_ordered=False)
            return
        keys = thread_buffers[thread]
        codes = np.empty(table.n_rows, np.uint8)
        write_keys(table.columns[column], keys)
        first_rows = write_codes(keys, codes, MAX_FEW_VALUES if can_have_many_values else max_distinct)
        has_many_values[column] = first_rows is None and can_have_many_values
        if first_rows is None or len(first_rows) > max_distinct + 1:
            index = next(list_counter)
            lists.columns[index] = column
            write_sorted_list(keys, row_entries, layout, lists.entries[index])
        else:
            first_rows_by_column[column] = first_rows
            store_codes(column, codes, len(first_rows), is_ordered=True)

    other_columns = sorted(set(table.columns) - set(wide_columns))
    threads.run(prepare_column, other_columns, table.n_rows * len(table.columns))
    n_lists = next(list_counter)
    n_narrow = next(narrow_counter)
    coded_groups = []
    if n_narrow:
        coded_groups.append(CodedColumns(narrow.codes[:n_narrow], narrow.columns[:n_narrow]))
    if wide_columns:
        wide_codes = np.stack([table.columns[column] for column in wide_columns], dtype=np.uint32)
        descriptions = [(column, category_code_counts[column], False) for column in wide_columns]
        coded_groups.append(CodedColumns(wide_codes, np.array(descriptions, CODED_COLUMN_DTYPE)))
    prepared = PreparedColumns(
        layout=layout,
        lists=SortedLists(lists.entries[:n_lists], lists.columns[:n_lists]),
        coded_groups=coded_groups,
        values=table.columns,
        first_rows=first_rows_by_column,
        has_many_values=has_many_values,
        thread_buffers=thread_buffers,
    )
    return prepared, row_entries
