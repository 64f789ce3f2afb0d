"""A seeded sample or split of a file of any size: one pass to count, and one for each part."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl

from clearwood.data.conversion import from_polars, to_dictionary_array
from clearwood.data.names import NameIndex
from clearwood.data.schema import MAX_CLASSES
from clearwood.data.values import to_text
from clearwood.exceptions import InputError, format_list, format_source_option
from clearwood.io.dataset import Dataset
from clearwood.io.frames import FrameConverter, open_file_dataset, scan_for_frames
from clearwood.utils.arrays import Array
from clearwood.utils.checks import check_fractions, check_integers
from clearwood.utils.progress import Progress

_MAX_KEYS = 2**21


@dataclass(frozen=True)
class SampleSpec:
    """Which rows are chosen: at random, at random in each stratum, the latest, or whole groups."""

    rows: int | None = None
    fraction: float | None = None
    stratify: Any = None
    time: Any = None
    group: Any = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_integers(self, rows=1, seed=0)
        check_fractions(self, "fraction")
        if (self.rows is None) == (self.fraction is None):
            raise InputError("Give the size of the sample as either rows or fraction, and not as both.")
        if len(self.columns) > 1:
            raise InputError("stratify, time and group are mutually exclusive. Choose one way to draw.")

    @property
    def columns(self) -> dict[str, Any]:
        options = {"stratify": self.stratify, "time": self.time, "group": self.group}
        return {option: column for option, column in options.items() if column is not None}


class Sampler:
    """Draws the rows that `spec` selects from `dataset`. `make_sampler` creates one."""

    def __init__(
        self, dataset: Dataset, converter: FrameConverter, spec: SampleSpec, progress: Progress
    ) -> None:
        self.converter = converter
        self.dataset = dataset
        self.spec = spec
        self.progress = progress
        self.uses_keys = spec.time is not None or spec.group is not None
        self.column_name = ""  # of the stratify, time or group column
        self.n_rows = converter.statistics.n_rows
        self.stratum_indices: dict[Any, int] = {}
        self.stratum_sizes = np.zeros(MAX_CLASSES + 1, np.int64)
        self.quotas = self.stratum_sizes.copy()  # the number of rows to draw from each stratum
        self.min_key: Any = None

    def _resolve_column(self) -> None:
        name_index = NameIndex([column.name for column in self.converter.columns])
        for option, column in self.spec.columns.items():
            self.column_name = name_index.require_name(column, option)
        self._warn_of_lost_metadata()

    def _warn_of_lost_metadata(self) -> None:
        declared_types = self.dataset.metadata.declared_types
        names = [column.name for column in self.converter.columns if column.text_format.unit_suffix]
        names += [name for name, column_type in declared_types.items() if column_type != "number"]
        if names:
            self.progress.warn(
                f"A sample holds only values, and not the units or declared types of {format_list(names)}. "
                "To keep the types, write a schema file with `clearwood inspect -o`, "
                f"and pass {format_source_option('schema')}."
            )

    def _find_strata(self, frame: pl.DataFrame) -> Array:
        if self.spec.stratify is None:
            return np.zeros(frame.height, np.int64)
        array = to_dictionary_array(from_polars(frame[self.column_name]))
        values = [*array.categories, None]
        for value in sorted(set(values) - set(self.stratum_indices), key=str):
            self.stratum_indices[value] = len(self.stratum_indices)
        if len(self.stratum_indices) > MAX_CLASSES:
            raise InputError(
                f"The stratify column {self.column_name!r} has over {MAX_CLASSES:,} distinct values, "
                "which is too many."
            )
        return array.map_categories(np.array([self.stratum_indices[value] for value in values]))

    def _compute_keys(self, frame: pl.DataFrame) -> Array:
        """Return each row's time, or the hash of its group. The rows with the largest keys are drawn."""
        values = frame[self.column_name]
        if values.has_nulls() or (values.dtype.is_float() and values.is_nan().any()):
            raise InputError(
                f"Column {self.column_name!r} has missing values. Remove or fill them before splitting."
            )
        if self.spec.time is not None:
            if not (values.dtype.is_numeric() or values.dtype.is_temporal()):
                raise InputError(
                    f"To split by time, column {self.column_name!r} must hold dates, times or numbers."
                )
            return values.to_physical().to_numpy()
        array = to_dictionary_array(from_polars(values))
        texts = (f"{self.spec.seed} {to_text(value)}" for value in array.categories)
        digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts)
        return array.map_categories(np.frombuffer(digests or bytes(8), "<u8"))

    def count_rows(self) -> None:
        """Scan the dataset, and compute the quota of each stratum or the minimum key."""
        self._resolve_column()
        sample_size = self.spec.rows or round((self.spec.fraction or 0) * self.n_rows)
        if not 0 < sample_size <= self.n_rows:
            raise InputError(f"Cannot draw {sample_size:,} rows from {self.n_rows:,}.")
        if self.uses_keys:
            self.min_key = self._find_min_key(sample_size)
            return
        if self.spec.stratify is None:
            self.stratum_sizes[0] = self.n_rows
        else:
            for frame in self.converter.iter_frames():
                self.stratum_sizes += np.bincount(self._find_strata(frame), minlength=len(self.stratum_sizes))
        exact_quotas = self.stratum_sizes * (sample_size / self.n_rows)
        self.quotas = np.floor(exact_quotas).astype(np.int64)
        # The strata with the largest remainders get the rows that rounding down left over.
        by_remainder = np.argsort(self.quotas - exact_quotas, kind="stable")
        self.quotas[by_remainder[: sample_size - self.quotas.sum()]] += 1

    def _find_min_key(self, sample_size: int) -> Any:
        """Return the key that about `sample_size` rows reach or exceed, estimated from evenly spaced rows."""
        keys: list[Array] = []
        step = 1
        n_seen = 0
        for frame in self.converter.iter_frames():
            keys.append(self._compute_keys(frame)[-n_seen % step :: step].copy())
            n_seen += frame.height
            if sum(map(len, keys)) > _MAX_KEYS:
                keys = [np.concatenate(keys)[::2]]
                step *= 2
        distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
        if len(distinct) < 2:
            raise InputError(f"Column {self.column_name!r} has only one value, so it cannot split the rows.")
        errors = np.abs(np.cumsum(counts[::-1])[::-1] * step - sample_size)
        return distinct[0 if sample_size == self.n_rows else 1 + np.argmin(errors[1:])]

    def iter_rows(self, is_sampled: bool) -> Iterator[pl.DataFrame]:
        """Yield the chosen rows or the others, in the order of the file."""
        rng = np.random.default_rng(self.spec.seed)
        n_remaining = self.stratum_sizes.copy()
        quotas = self.quotas.copy()
        for frame in self.converter.iter_frames():
            if self.uses_keys:
                yield frame.filter((self._compute_keys(frame) >= self.min_key) == is_sampled)
                continue
            mask = np.zeros(frame.height, np.bool_)
            strata = self._find_strata(frame)
            rows_by_stratum = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
            for stratum, rows in enumerate(rows_by_stratum):
                n_drawn = 0
                if len(rows):
                    n_drawn = _draw_count(rng, int(quotas[stratum]), int(n_remaining[stratum]), len(rows))
                mask[rng.choice(rows, n_drawn, replace=False)] = True
                quotas[stratum] -= n_drawn
                n_remaining[stratum] -= len(rows)
            yield _copy_strings(frame.filter(mask == is_sampled)) if is_sampled else frame.filter(~mask)


def _copy_strings(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy the strings of a filtered `frame`, which would keep the buffers of its whole batch alive."""
    return frame.with_columns(pl.selectors.string() + "") if frame.height else frame.clear()


def _draw_count(rng: np.random.Generator, quota: int, n_remaining: int, n_in_batch: int) -> int:
    """Draw how many of the `quota` rows, out of `n_remaining`, are among the next `n_in_batch`."""
    if n_remaining < 10**9:  # NumPy's limit, past which drawing with replacement is as good.
        return int(rng.hypergeometric(quota, n_remaining - quota, n_in_batch))
    n_drawn = rng.binomial(n_in_batch, quota / n_remaining)
    return int(np.clip(n_drawn, quota - n_remaining + n_in_batch, quota))


@contextmanager
def _open_sampler(data: Any, spec: SampleSpec) -> Iterator[Sampler]:
    with open_file_dataset(data) as dataset:
        sampler = make_sampler(dataset, spec, Progress())
        yield sampler


def _read_part(sampler: Sampler, is_sampled: bool) -> pl.DataFrame:
    return pl.concat(sampler.iter_rows(is_sampled), how="vertical_relaxed")


def make_sampler(dataset: Dataset, spec: SampleSpec, progress: Progress) -> Sampler:
    """Scan `dataset` for its types, and count the rows to draw."""
    sampler = Sampler(dataset, scan_for_frames(dataset, progress), spec, progress)
    sampler.count_rows()
    return sampler


def sample(
    data: Any,
    rows: int | None = None,
    *,
    fraction: float | None = None,
    stratify: Any = None,
    time: Any = None,
    group: Any = None,
    seed: int = 0,
) -> pl.DataFrame:
    """Draw a sample of the rows of a file of any size, without replacement.

    Pass either `rows` or `fraction`, and at most one of `stratify`, `time` and `group`. With `time` or
    `group`, the size is as close to the requested one as whole times or groups allow.

    Parameters
    ----------
    data : str, path-like or Source
        A file, a directory or a glob, which is read in batches.
    rows : int, default=None
        The number of rows to draw.
    fraction : float, default=None
        The fraction of the rows to draw, from 0 to 1.
    stratify : str or int, default=None
        The name or position of a column whose class proportions the sample preserves.
    time : str or int, default=None
        A column of dates, times or numbers. The rows with the latest values are drawn.
    group : str or int, default=None
        A column of group ids. The rows of a group are drawn together or not at all.
    seed : int, default=0
        The random seed. The same seed and file give the same rows.

    Returns
    -------
    polars.DataFrame
        The sampled rows, in the order of the file.

    See Also
    --------
    split : Return both the sample and the remaining rows.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import clearwood as cw
    >>> X, y = cw.datasets.agrawal(1000)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "people.csv")
    ...     X.with_columns(y).write_csv(path)
    ...     frame = cw.sample(path, 100, stratify="class")
    >>> frame.shape
    (100, 10)
    """
    spec = SampleSpec(rows=rows, fraction=fraction, stratify=stratify, time=time, group=group, seed=seed)
    with _open_sampler(data, spec) as sampler:
        return _read_part(sampler, is_sampled=True)


def split(
    data: Any,
    test_size: float = 0.2,
    *,
    stratify: Any = None,
    time: Any = None,
    group: Any = None,
    seed: int = 0,
) -> list[pl.DataFrame]:
    """Split the rows of a file into a training set and a test set.

    The test set is drawn as by `sample`. Pass at most one of `stratify`, `time` and `group`.

    Parameters
    ----------
    data : str, path-like or Source
        A file, a directory or a glob, which is read in batches.
    test_size : float, default=0.2
        The fraction of the rows in the test set. It is approximate with `time` or `group`.
    stratify : str or int, default=None
        The name or position of a column whose class proportions both sets preserve.
    time : str or int, default=None
        A column of dates, times or numbers. The rows with the latest values are the test set.
    group : str or int, default=None
        A column of group ids. All rows of a group are in the same set.
    seed : int, default=0
        The random seed. The same seed and file give the same split.

    Returns
    -------
    list of polars.DataFrame
        The training rows and the test rows, each in the order of the file.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import clearwood as cw
    >>> X, y = cw.datasets.agrawal(1000)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "people.csv")
    ...     X.with_columns(y).write_csv(path)
    ...     train, test = cw.split(path, 0.25, stratify="class")
    >>> len(train), len(test)
    (750, 250)
    """
    spec = SampleSpec(fraction=test_size, stratify=stratify, time=time, group=group, seed=seed)
    with _open_sampler(data, spec) as sampler:
        return [_read_part(sampler, is_sampled=False), _read_part(sampler, is_sampled=True)]
