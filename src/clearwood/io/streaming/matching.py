"""Matching the inputs of a resumed stream to a checkpoint's read positions, whatever their names now are."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from clearwood.io.streaming.files import StreamFile
from clearwood.io.streaming.positions import ReadPosition


class PositionMatcher:
    """Each position is matched to at most one file. `matches` maps a file's index to its position's."""

    def __init__(self, files: Sequence[StreamFile], positions: Sequence[ReadPosition]) -> None:
        self.files = files
        self.positions = positions
        self.matches: dict[int, int] = {}

    def list_unmatched_files(self) -> list[int]:
        return [index for index in range(len(self.files)) if index not in self.matches]

    def list_unmatched_positions(self) -> list[int]:
        matched = set(self.matches.values())
        return [index for index in range(len(self.positions)) if index not in matched]

    def _match_keys(
        self,
        get_position_key: Callable[[ReadPosition], Hashable],
        list_file_keys: Callable[[int], Iterable[Hashable]],
    ) -> None:
        """Match each unmatched file to the first unmatched position that has one of the file's keys."""
        candidates = defaultdict(list)
        for index in reversed(self.list_unmatched_positions()):
            candidates[get_position_key(self.positions[index])].append(index)
        if not candidates:
            return
        for file_index in self.list_unmatched_files():
            key = next((key for key in list_file_keys(file_index) if candidates.get(key)), None)
            if key is not None:
                self.matches[file_index] = candidates[key].pop()

    def match_unchanged_files(self) -> None:
        """Match by signature: first under the same name, and then renamed within a partition."""
        files = self.files
        self._match_keys(
            lambda position: (position.name_checksum, position.signature or None),
            lambda index: [(files[index].name_checksum, files[index].signature)],
        )
        self._match_keys(
            lambda position: (position.partition_checksum, position.signature or None),
            lambda index: [(files[index].partition_checksum, files[index].signature)],
        )

    def match_heads(self, read_head: Callable[[int], bytes]) -> None:
        """Match a file that begins as a position does. `read_head` gets a file's index."""
        files = self.files
        head_sizes = {self.positions[index].head_size for index in self.list_unmatched_positions()} - {0}
        if not head_sizes:
            return
        checksums: dict[int, list[tuple[int, int]]] = {}
        for index in self.list_unmatched_files():
            head = read_head(index)
            digest = files[index].content_digest
            checksums[index] = [(len(digest), zlib.crc32(digest))] + [
                (size, zlib.crc32(head[:size]))
                for size in sorted(head_sizes, reverse=True)
                if size <= len(head)
            ]

        def list_keys(index: int, scopes: list[int | None]) -> list[Hashable]:
            return [(scope, *checksum) for checksum in checksums.get(index, ()) for scope in scopes]

        self._match_keys(
            lambda position: (position.name_checksum, position.head_size, position.head_checksum),
            lambda index: list_keys(index, [files[index].name_checksum]),
        )
        # A pipe has no partition, and neither have the positions of a format-1 checkpoint.
        self._match_keys(
            lambda position: (position.partition_checksum, position.head_size, position.head_checksum),
            lambda index: list_keys(index, [files[index].partition_checksum, 0]),
        )

    def list_replaced_files(self) -> list[tuple[int, int]]:
        """Return the indices of each unmatched file and unmatched position that have the same name."""
        latest = {self.positions[index].name_checksum: index for index in self.list_unmatched_positions()}
        latest.pop(None, None)
        names = ((index, self.files[index].name_checksum) for index in self.list_unmatched_files())
        return [(index, latest[name]) for index, name in names if name in latest]


def matches_sampled_rows(row_checksums: bytes, position: ReadPosition) -> bool:
    """Return True if most of the first or last rows of `position` are consecutive in `row_checksums`."""
    hashes = np.frombuffer(row_checksums, np.uint16)
    for sample_bytes in (position.first_row_checksums, position.last_row_checksums):
        sample = np.frombuffer(sample_bytes, np.uint16)
        # A count for each alignment, including those where rows were removed at either end.
        match_counts = np.zeros(len(hashes) + len(sample), np.uint8)
        for index, row_hash in enumerate(sample[::-1]):
            match_counts[index : index + len(hashes)] += hashes == row_hash
        if len(sample) and 4 * int(match_counts.max()) >= 3 * len(sample) - 1:
            return True
    return False
