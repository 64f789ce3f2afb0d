"""Memory budgets, and the block sizes that follow from them."""

from dataclasses import dataclass

from clearwood.exceptions import InputError
from clearwood.learners.batch.sample import choose_sample_size
from clearwood.utils.memory import format_size

# The rest of a limit is for allocator overhead.
USABLE_FRACTION = 0.92
MIN_WORKING_BYTES = 24 * 10**6
# What Polars and Arrow allocate to read a file, and retain afterwards.
READER_BYTES = 110 * 10**6
_MIN_BLOCK_ROWS = 16
_MAX_BLOCK_ROWS = 2**20
_SUGGESTED_LIMIT_MARGIN = 1.03


@dataclass(frozen=True)
class MemoryBudget:
    limit_bytes: int
    working_bytes: int  # the part of the limit that is left for the rows and the tree
    is_user_limit: bool = True  # False if the limit comes from the memory that is free

    def check_fits(self, n_bytes: float, purpose: str, hint: str = "") -> None:
        """Raise if `n_bytes` exceeds the working bytes. In the message, `purpose` follows "too small"."""
        if n_bytes <= self.working_bytes:
            return
        min_limit = self.limit_bytes + (n_bytes - self.working_bytes) / USABLE_FRACTION
        message = (
            f"A memory limit of {format_size(self.limit_bytes)} is too small {purpose}. "
            f"The minimum is {format_size(_SUGGESTED_LIMIT_MARGIN * min_limit)}. {hint}"
        )
        raise InputError(message.rstrip())

    def check_pruning_sample_fits(self, n_rows: int, n_columns: int, n_classes: int) -> None:
        """Raise if four copies of the sample of such a table, and their trees, exceed the working bytes."""
        n_sample_rows = min(n_rows, choose_sample_size(n_columns, n_classes))
        row_bytes = 72 * n_columns + 300 + 2 * estimate_node_bytes(n_classes)
        self.check_fits(n_sample_rows * row_bytes, "to select the pruning strength")


@dataclass(frozen=True)
class BlockSizes:
    chunk_rows: int  # rows that are encoded, distributed and counted together
    run_rows: int  # entries of one list that are sorted and scanned together
    window_rows: int  # rows of the partition bitmap that are in memory together; a multiple of 64
    histogram_bytes: int  # of the histograms or the scan states of one pass
    in_memory_rows: int  # rows of the nodes that are finished in memory together


def choose_block_sizes(working_bytes: int, n_columns: int, n_threads: int) -> BlockSizes:
    def count_rows(bytes_per_row: float) -> int:
        return min(max(int(working_bytes / bytes_per_row), _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)

    return BlockSizes(
        chunk_rows=count_rows(n_threads * (30 * n_columns + 120)),
        run_rows=count_rows(n_threads * 160),
        window_rows=working_bytes // 64 * 64,
        histogram_bytes=working_bytes // (4 * (n_threads + 2)),
        in_memory_rows=int(working_bytes / 2 / estimate_row_bytes(n_columns, n_threads)),
    )


def estimate_row_bytes(n_columns: int, n_threads: int) -> int:
    """Return the bytes of a row in an in-memory fit: its values, its list entries and per-thread buffers."""
    return 17 * n_columns + 8 * n_threads + 40


def estimate_node_bytes(n_classes: int) -> int:
    """Return the bytes of a tree node, including the copies that pruning makes."""
    return 40 * n_classes + 200
