import pytest

import clearwood as cw
from clearwood.datasets import iter_agrawal_batches

LOW_INCOME = (25e3, 75e3)
MEDIUM_INCOME = (50e3, 100e3)
HIGH_INCOME = (75e3, 125e3)
SMALL_LOAN = (100e3, 300e3)
MEDIUM_LOAN = (200e3, 400e3)
LARGE_LOAN = (300e3, 500e3)

# Each list has an entry for each age group: under 40, 40 to 59, and 60 or over.
INCOME_RANGES = [MEDIUM_INCOME, HIGH_INCOME, LOW_INCOME]
EDUCATION_RANGES = [(0, 1), (1, 3), (2, 4)]
SALARY_RANGES_IF_EDUCATION_MATCHES = [LOW_INCOME, MEDIUM_INCOME, MEDIUM_INCOME]
LOAN_RANGES_IF_SALARY_MATCHES = [SMALL_LOAN, MEDIUM_LOAN, LARGE_LOAN]
LOAN_RANGES_OTHERWISE = [MEDIUM_LOAN, LARGE_LOAN, SMALL_LOAN]

# The expected fraction of rows in group A, by Agrawal function.
GROUP_A_FRACTIONS = {
    1: 0.67,
    2: 0.39,
    3: 0.54,
    4: 0.39,
    5: 0.40,
    6: 0.40,
    7: 0.49,
    8: 0.98,
    9: 0.49,
    10: 0.998,
}


def is_within(value, bounds):
    return bounds[0] <= value <= bounds[1]


def is_in_group_a(function, salary, commission, age, elevel, hvalue, hyears, loan, **_):
    """Label one row with the Agrawal function number `function`. This is the oracle for the generator."""
    age_group = (age >= 40) + (age >= 60)
    income = salary + commission
    disposable_income = 2 * income / 3
    salary_matches = is_within(salary, INCOME_RANGES[age_group])
    education_matches = is_within(elevel, EDUCATION_RANGES[age_group])
    salary_ranges = SALARY_RANGES_IF_EDUCATION_MATCHES if education_matches else INCOME_RANGES
    loan_ranges = LOAN_RANGES_IF_SALARY_MATCHES if salary_matches else LOAN_RANGES_OTHERWISE
    results_by_function = {
        1: age_group != 1,
        2: salary_matches,
        3: education_matches,
        4: is_within(salary, salary_ranges[age_group]),
        5: is_within(loan, loan_ranges[age_group]),
        6: is_within(income, INCOME_RANGES[age_group]),
        7: disposable_income - loan / 5 > 20e3,
        8: disposable_income - 5e3 * elevel > 20e3,
        9: disposable_income - 5e3 * elevel - loan / 5 > 10e3,
        10: disposable_income - 5e3 * elevel + hvalue * max(hyears - 20, 0) / 50 > 10e3,
    }
    return results_by_function[function]


@pytest.mark.parametrize(("function", "expected_fraction"), GROUP_A_FRACTIONS.items())
def test_agrawal_labels_match_oracle(function, expected_fraction):
    X, y = cw.datasets.agrawal(40_000, function, noise=0)
    assert (y == "A").mean() == pytest.approx(expected_fraction, abs=0.012)
    assert (y[:2000] == "A").to_list() == [is_in_group_a(function, **row) for row in X[:2000].to_dicts()]


def test_agrawal_noise_perturbs_features_but_not_labels():
    X_clean, y_clean = cw.datasets.agrawal(5000, noise=0)
    X_noisy, y_noisy = cw.datasets.agrawal(5000, noise=0.1)
    assert y_clean.equals(y_noisy)
    assert 6000 < (X_clean["salary"] - X_noisy["salary"]).abs().max() <= 6500
    assert X_noisy["age"].min() == 20
    assert X_noisy["age"].max() == 80
    assert ((X_clean["commission"] == 0) == (X_noisy["commission"] == 0)).all()


def test_agrawal_rows_depend_on_seed_but_not_on_row_count():
    X_long, _ = cw.datasets.agrawal(140_000)
    X_short, _ = cw.datasets.agrawal(100)
    X_other_seed, _ = cw.datasets.agrawal(100, seed=1)
    assert X_long[:100].equals(X_short)
    assert not X_long[:100].equals(X_other_seed)
    assert X_long["loan"].n_unique() > 135_000  # The second batch does not repeat the first.


def test_agrawal_batches_are_generated_lazily():
    assert len(next(iter_agrawal_batches(10**12))) < 10**6


@pytest.mark.parametrize("params", [{"n_rows": 0}, {"function": 11}, {"noise": 2}, {"seed": -1}])
def test_agrawal_rejects_invalid_parameters(params):
    with pytest.raises(ValueError, match="got"):
        cw.datasets.agrawal(**{"n_rows": 5, **params})
