"""Train/test splits: k-fold, holdout, leave-one-out, bootstrap, time series and group k-fold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from clearwood.exceptions import InputError, format_count, format_option
from clearwood.utils.arrays import Array
from clearwood.utils.checks import check_choices, check_fractions, check_integers

ResamplingMethod = Literal["cv", "holdout", "loo", "bootstrap", "time", "group"]
# The indices of the training rows and of the test rows.
type SplitIndices = tuple[Array, Array]

_MAX_LEAVE_ONE_OUT_ROWS = 20_000
_DEFAULT_TEST_SIZE = 0.4
_DEFAULT_FOLDS = 10
_DEFAULT_TIME_FOLDS = 5
_DEFAULT_REPEATS = {"holdout": 10, "bootstrap": 50}


@dataclass(frozen=True)
class CrossValidator:
    """A generator of train/test splits. The fields are the parameters of `clearwood.compare`."""

    resampling: ResamplingMethod = "cv"
    folds: int | None = None
    repeats: int | None = None
    test_size: float = _DEFAULT_TEST_SIZE
    seed: int = 0

    def __post_init__(self) -> None:
        check_choices(self, resampling=ResamplingMethod)
        check_integers(self, folds=2, repeats=1, seed=0)
        check_fractions(self, "test_size")
        if self.test_size in (0, 1):
            raise InputError(f"test_size must be above 0 and below 1; got {self.test_size}.")

    def iter_splits(self, labels: Array, split_keys: Array | None) -> Iterator[SplitIndices]:
        """Yield the splits of the rows whose class indices are `labels`.

        `split_keys` has each row's group index for "group", the rank of its time for "time", and is
        otherwise None. The indices of a split are in row order or, for "time", in time order.
        """
        rng = np.random.default_rng(self.seed)
        n_folds = self._resolve_fold_count(len(labels) if split_keys is None else len(np.unique(split_keys)))
        n_repeats = self.repeats or _DEFAULT_REPEATS.get(self.resampling, 1)
        match self.resampling:
            case "cv":
                for _ in range(n_repeats):
                    yield from _iter_folds(_rank_with_random_ties(labels, rng) % n_folds, n_folds)
            case "holdout":
                for _ in range(n_repeats):
                    yield _draw_stratified_holdout(labels, self.test_size, rng)
            case "loo":
                yield from _iter_folds(np.arange(len(labels)), n_folds)
            case "bootstrap":
                yield from _iter_bootstrap_splits(len(labels), n_repeats, rng)
            case "time":
                assert split_keys is not None
                yield from _iter_time_series_splits(split_keys, n_folds)
            case "group":
                assert split_keys is not None
                for _ in range(n_repeats):
                    yield from _iter_folds(_assign_groups_to_folds(split_keys, n_folds, rng), n_folds)

    def describe(self, n_splits: int) -> str:
        return {
            "cv": f"stratified cross-validation, {format_count(n_splits, 'fold')}",
            "holdout": f"{format_count(n_splits, 'stratified holdout')} of {self.test_size:.0%}",
            "loo": "leave-one-out",
            "bootstrap": f"the .632 bootstrap, {format_count(n_splits, 'sample')}",
            "time": f"time series cross-validation, {format_count(n_splits, 'test period')}",
            "group": f"group cross-validation, {format_count(n_splits, 'fold')}",
        }[self.resampling]

    def _resolve_fold_count(self, n_units: int) -> int:
        """Return the number of folds for `n_units` rows, groups or distinct times, or raise if too few."""
        unit_name = {"time": "distinct times", "group": "groups"}.get(self.resampling, "rows")
        if n_units < 2:
            raise InputError(f"A train/test split needs at least 2 {unit_name}; got {n_units}.")
        if self.resampling == "loo":
            if n_units > _MAX_LEAVE_ONE_OUT_ROWS:
                raise InputError(
                    f"{format_option('resampling', 'loo')} would fit {n_units:,} models, and the limit is "
                    f"{_MAX_LEAVE_ONE_OUT_ROWS:,}. Use {format_option('resampling', 'cv')}."
                )
            return n_units
        if self.resampling == "time":
            # The first period is only trained on, so `folds` does not count it.
            n_folds = (self.folds or _DEFAULT_TIME_FOLDS) + 1
        else:
            n_folds = self.folds or _DEFAULT_FOLDS
        if self.folds is None:
            return min(n_folds, n_units)
        if n_units < n_folds and self.resampling not in ("holdout", "bootstrap"):
            raise InputError(
                f"{format_option('folds', int(self.folds))} needs at least {n_folds:,} {unit_name}; "
                f"got {n_units:,}."
            )
        return n_folds


def make_cross_validator(
    *,
    resampling: ResamplingMethod | None,
    folds: int | None,
    repeats: int | None,
    test_size: float | None,
    time: Any,
    group: Any,
    seed: int,
) -> CrossValidator:
    """Validate the options of `compare`. Each of `time`, `group` and `test_size` implies a `resampling`."""
    implications: list[tuple[str, Any, ResamplingMethod]] = [
        ("time", time, "time"),
        ("group", group, "group"),
        ("test_size", test_size, "holdout"),
    ]
    implied_methods = {option: method for option, value, method in implications if value is not None}
    if len(implied_methods) > 1:
        raise InputError(f"{' and '.join(map(format_option, implied_methods))} are mutually exclusive.")
    if implied_methods:
        [(option, implied_method)] = implied_methods.items()
        if resampling not in (None, implied_method):
            raise InputError(
                f"{format_option(option)} and {format_option('resampling', resampling)} "
                "are mutually exclusive."
            )
        resampling = implied_method
    elif resampling in ("time", "group"):
        raise InputError(
            f"{format_option('resampling', resampling)} needs a column. "
            f"Name it with {format_option(resampling)}."
        )
    if test_size is None:
        test_size = _DEFAULT_TEST_SIZE
    return CrossValidator(resampling or "cv", folds=folds, repeats=repeats, test_size=test_size, seed=seed)


def _rank_with_random_ties(values: Array, rng: np.random.Generator) -> Array:
    """Return the rank of each of `values`, from 0, with ties broken at random."""
    return np.argsort(np.lexsort((rng.random(len(values)), values)))


def _iter_folds(fold_indices: Array, n_folds: int) -> Iterator[SplitIndices]:
    """Yield a split that tests on each fold. `fold_indices` has the fold of each row."""
    for fold_index in range(n_folds):
        is_test = fold_indices == fold_index
        yield np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _draw_stratified_holdout(labels: Array, test_size: float, rng: np.random.Generator) -> SplitIndices:
    """Draw the test rows by systematic sampling, with a random offset, from the rows sorted by class."""
    ranks = _rank_with_random_ties(labels, rng) + rng.random()
    is_test = np.floor((ranks + 1) * test_size) > np.floor(ranks * test_size)
    if not 0 < is_test.sum() < len(labels):
        raise InputError(
            f"{format_option('test_size', float(test_size))} on {format_count(len(labels), 'row')} leaves "
            "the training set or the test set empty."
        )
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _iter_bootstrap_splits(n_rows: int, n_repeats: int, rng: np.random.Generator) -> Iterator[SplitIndices]:
    """Yield bootstrap samples with their out-of-bag rows. A sample that has none is drawn again."""
    n_samples = 0
    while n_samples < n_repeats:
        train_indices = np.sort(rng.integers(0, n_rows, n_rows))
        test_indices = np.setdiff1d(np.arange(n_rows), train_indices)
        if len(test_indices):
            n_samples += 1
            yield train_indices, test_indices


def _assign_groups_to_folds(groups: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """Return the fold index of each row, equal within each of `groups`.

    To balance the fold sizes, groups are assigned in descending size to folds 0, 1, ..., k-1, k-1, ..., 1, 0.
    """
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    cycle_offsets = _rank_with_random_ties(-group_sizes, rng) % (2 * n_folds)
    return np.minimum(cycle_offsets, 2 * n_folds - 1 - cycle_offsets)[group_indices]


def _iter_time_series_splits(times: Array, n_periods: int) -> Iterator[SplitIndices]:
    """Yield a split for each period but the first, which trains on all earlier periods."""
    order = np.argsort(times, kind="stable")
    # A period starts only where the time changes, so rows with equal times stay together.
    boundaries = np.flatnonzero(np.diff(times[order])) + 1
    equal_size_starts = np.arange(1, n_periods) * len(times) // n_periods
    starts = np.unique(boundaries[np.searchsorted(boundaries[:-1], equal_size_starts)])
    for start, end in zip(starts, [*starts[1:], len(times)], strict=True):
        yield order[:start], order[start:end]
