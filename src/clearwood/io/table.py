"""The interface of every kind of input: its column layout, and its rows in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from clearwood.data.batch import Batch
from clearwood.data.schema import ColumnType
from clearwood.utils.messages import WarningCollector

BATCH_BYTES = 2**23
MIN_BATCH_ROWS = 16
BYTES_PER_VALUE = 8
_MIN_BATCH_BYTES_PER_COLUMN = 10_000
_MAX_WIDE_BATCH_BYTES = 2**27


def widen_batch_bytes(batch_bytes: int, n_columns: int) -> int:
    """Return `batch_bytes`, or more for a wide table, since each column of a batch has a fixed cost."""
    return max(batch_bytes, min(_MIN_BATCH_BYTES_PER_COLUMN * n_columns, _MAX_WIDE_BATCH_BYTES))


@dataclass
class ShardSelector:
    """Assigns every `count`-th unit of a table, a row group, partition or text block, to shard `index`."""

    index: int = 0
    count: int = 1
    block_index: int = -1  # the index of the unit being read

    def advance(self) -> bool:
        """Move to the next unit. Return True if it belongs to this shard."""
        self.block_index += 1
        return self.block_index % self.count == self.index


@dataclass
class ReadRequest:
    warnings: WarningCollector = field(default_factory=WarningCollector)
    columns: list[str] | None = None  # None for all. A table may yield others too.
    shard: ShardSelector = field(default_factory=ShardSelector)
    max_bytes: int | None = BATCH_BYTES  # of one batch, or None if the caller will hold all rows anyway
    # By name, a dtype that a text reader can try for a column. The caller may revise it between batches.
    get_dtype_hint: Callable[[str], np.dtype | None] = lambda _: None
    detects_codes: bool = False  # True if text such as 007 must not be parsed as a number


@dataclass
class TableLayout:
    names: list[str]
    has_header: bool = True
    unnamed: frozenset[str] = frozenset()  # the columns whose header cell was empty
    declared_types: dict[str, ColumnType] = field(default_factory=dict)
    index_names: frozenset[str] = frozenset()  # the columns that hold a data frame's index
    target: str | None = None
    weight: str | None = None
    delimiter: str | None = None
    allows_new_columns: bool = False  # later rows may bring more columns


class Table(ABC):
    layout: TableLayout
    n_rows: int | None = None  # if it is known without reading
    is_resident: bool = False  # True if reading all rows as one batch takes no more memory
    is_text: bool = False  # True if a column's type can depend on its last row

    @abstractmethod
    def iter_batches(self, request: ReadRequest) -> Iterator[Batch]: ...

    @abstractmethod
    def estimate_size(self) -> tuple[float, float]:
        """Return roughly the number of values, and the bytes of text among them."""
