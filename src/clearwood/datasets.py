"""Synthetic datasets: the loan applicants of Agrawal, Imielinski and Swami."""

from collections.abc import Callable, Iterator
from numbers import Integral, Real

import numpy as np
import polars as pl

from clearwood.exceptions import InputError
from clearwood.utils.arrays import Array

type _Features = dict[str, Array]

_TARGET_NAME = "class"
# Each batch is seeded by its first row's index, so changing either of these two changes the data.
_BATCH_ROWS = 2**17
_DRAWS_PER_ROW = 15  # one for each of nine features, and one for the noise of each of six
_FEATURE_RANGES = {
    "salary": (20_000, 150_000),
    "commission": (10_000, 75_000),
    "age": (20, 80),
    "hyears": (1, 30),
    "loan": (0, 500_000),
}


def agrawal(
    n_rows: int, function: int = 2, noise: float = 0.05, seed: int = 0
) -> tuple[pl.DataFrame, pl.Series]:
    """Generate the Agrawal dataset: synthetic loan applicants in two classes.

    Parameters
    ----------
    n_rows : int
        The number of rows, at least 1.
    function : int, default=2
        The labeling function, from 1 to 10. Functions 1 to 6 are rules on intervals of one to three
        features, and 7 to 10 are thresholds on disposable income.
    noise : float, default=0.05
        From 0 to 1. After labeling, each of salary, commission, age, hvalue, hyears and loan is perturbed
        by up to `noise / 2` of its range.
    seed : int, default=0
        The random seed, at least 0. With the same seed, a longer table begins with the shorter one.

    Returns
    -------
    X : polars.DataFrame of shape (n_rows, 9)
        The numeric columns salary, commission, age, elevel (education level), hvalue (house value), hyears
        (years of ownership) and loan, and the categorical columns car and zipcode.
    y : polars.Series of shape (n_rows,)
        The labels, "A" or "B", under the name "class".

    References
    ----------
    Agrawal, Imielinski and Swami, "Database Mining: A Performance Perspective".

    Examples
    --------
    >>> import clearwood as cw
    >>> X, y = cw.datasets.agrawal(1000, function=1, noise=0)
    >>> X.shape
    (1000, 9)
    >>> y.filter(X["age"] < 40).unique().to_list()
    ['A']
    """
    table = pl.concat(iter_agrawal_batches(n_rows, function, noise, seed), rechunk=True)
    return table.drop(_TARGET_NAME), table[_TARGET_NAME]


def iter_agrawal_batches(
    n_rows: int, function: int = 2, noise: float = 0.05, seed: int = 0
) -> Iterator[pl.DataFrame]:
    """Return the rows of `agrawal` in lazily generated batches, with the labels in the column "class"."""
    if function not in _LABELING_FUNCTIONS:
        raise InputError(f"function must be an integer from 1 to 10; got {function!r}.")
    if not isinstance(n_rows, Integral) or n_rows < 1:
        raise InputError(f"The number of rows must be an integer, at least 1; got {n_rows!r}.")
    if not isinstance(noise, Real) or not 0 <= noise <= 1:
        raise InputError(f"noise must be in [0, 1]; got {noise!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be an integer, at least 0; got {seed!r}.")
    return (
        _generate_batch(
            np.random.default_rng([seed, start]), min(_BATCH_ROWS, n_rows - start), function, noise
        )
        for start in range(0, n_rows, _BATCH_ROWS)
    )


def _generate_batch(rng: np.random.Generator, n_rows: int, function: int, noise: float) -> pl.DataFrame:
    # The numbers are drawn row by row, so that a row's values do not depend on n_rows.
    draws = iter(rng.random((n_rows, _DRAWS_PER_ROW)).T)

    def draw_floats(low: float | Array, high: float | Array) -> Array:
        return low + (high - low) * next(draws)

    def draw_integers(low: int, high: int) -> Array:
        return draw_floats(low, high + 1).astype(np.int64)

    features = {"salary": draw_floats(*_FEATURE_RANGES["salary"])}
    commission = draw_floats(*_FEATURE_RANGES["commission"])
    features["commission"] = np.where(features["salary"] < 75_000, commission, 0.0)
    features["age"] = draw_integers(*_FEATURE_RANGES["age"])
    features["elevel"] = draw_integers(0, 4)
    features["car"] = draw_integers(1, 20)
    features["zipcode"] = draw_integers(0, 8)
    mean_house_value = (9 - features["zipcode"]) * 100_000
    ranges = {**_FEATURE_RANGES, "hvalue": (mean_house_value * 0.5, mean_house_value * 1.5)}
    features["hvalue"] = draw_floats(*ranges["hvalue"])
    features["hyears"] = draw_integers(*_FEATURE_RANGES["hyears"])
    features["loan"] = draw_floats(*_FEATURE_RANGES["loan"])
    is_class_a = _LABELING_FUNCTIONS[function](features)

    for name, (low, high) in ranges.items():
        perturbed = np.clip(features[name] + draw_floats(-0.5, 0.5) * noise * (high - low), low, high)
        if name == "commission":
            perturbed[features[name] == 0] = 0
        features[name] = np.rint(perturbed).astype(np.int64) if name in ("age", "hyears") else perturbed
    text_columns = {
        "car": pl.Series([f"car{number}" for number in range(21)]).gather(features["car"]),
        "zipcode": pl.Series([f"zip{number}" for number in range(9)]).gather(features["zipcode"]),
        _TARGET_NAME: pl.Series(["B", "A"]).gather(is_class_a.astype(np.int64)),
    }
    return pl.DataFrame({**features, **text_columns})


def _is_between(values: Array, low: float, high: float) -> Array:
    return (low <= values) & (values <= high)


def _select_by_age(
    features: _Features, young: Array | bool, middle: Array | bool, old: Array | bool
) -> Array:
    """Return `young` where the age is below 40, `middle` where it is below 60, and `old` elsewhere."""
    age = features["age"]
    return np.where(age < 40, young, np.where(age < 60, middle, old))


def _match_income_ranges(income: Array) -> tuple[Array, Array, Array]:
    """Return masks of medium, high and low `income`: class A's among the young, middle-aged and old."""
    return (
        _is_between(income, 50_000, 100_000),
        _is_between(income, 75_000, 125_000),
        _is_between(income, 25_000, 75_000),
    )


def _match_education_ranges(features: _Features) -> tuple[Array, Array, Array]:
    """Return masks of low, medium and high education: class A's among the young, middle-aged and old."""
    education = features["elevel"]
    return _is_between(education, 0, 1), _is_between(education, 1, 3), _is_between(education, 2, 4)


def _label_by_education_and_salary(features: _Features) -> Array:
    medium_salary, high_salary, low_salary = _match_income_ranges(features["salary"])
    low_education, medium_education, high_education = _match_education_ranges(features)
    return _select_by_age(
        features,
        young=np.where(low_education, low_salary, medium_salary),
        middle=np.where(medium_education, medium_salary, high_salary),
        old=np.where(high_education, medium_salary, low_salary),
    )


def _label_by_salary_and_loan(features: _Features) -> Array:
    medium_salary, high_salary, low_salary = _match_income_ranges(features["salary"])
    small_loan = _is_between(features["loan"], 100_000, 300_000)
    medium_loan = _is_between(features["loan"], 200_000, 400_000)
    large_loan = _is_between(features["loan"], 300_000, 500_000)
    return _select_by_age(
        features,
        young=np.where(medium_salary, small_loan, medium_loan),
        middle=np.where(high_salary, medium_loan, large_loan),
        old=np.where(low_salary, large_loan, small_loan),
    )


def _compute_net_income(features: _Features) -> Array:
    return 2 * (features["salary"] + features["commission"]) / 3


def _compute_income_after_education(features: _Features) -> Array:
    return _compute_net_income(features) - 5_000 * features["elevel"]


def _compute_home_equity(features: _Features) -> Array:
    return features["hvalue"] * np.maximum(features["hyears"] - 20, 0) / 10


# By the paper's numbers. Each function returns the mask of class A.
_LABELING_FUNCTIONS: dict[int, Callable[[_Features], Array]] = {
    1: lambda X: _select_by_age(X, young=True, middle=False, old=True),
    2: lambda X: _select_by_age(X, *_match_income_ranges(X["salary"])),
    3: lambda X: _select_by_age(X, *_match_education_ranges(X)),
    4: _label_by_education_and_salary,
    5: _label_by_salary_and_loan,
    6: lambda X: _select_by_age(X, *_match_income_ranges(X["salary"] + X["commission"])),
    7: lambda X: _compute_net_income(X) - X["loan"] / 5 > 20_000,
    8: lambda X: _compute_income_after_education(X) > 20_000,
    9: lambda X: _compute_income_after_education(X) - X["loan"] / 5 > 10_000,
    10: lambda X: _compute_income_after_education(X) + _compute_home_equity(X) / 5 > 10_000,
}
