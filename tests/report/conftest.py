"""Fixtures that open reports in Chromium."""

import shutil

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import clearwood as cw


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that writes a model's report and returns its browser page, `width` pixels wide.

    At teardown, assert that there were no script errors, console messages, requests or injected images.
    """
    report_path = tmp_path / "report.html"
    unexpected_events = []

    def record_request(request):
        if not request.url.endswith(report_path.name):
            unexpected_events.append(request)

    page = browser.new_page(offline=True)
    page.on("pageerror", lambda error: unexpected_events.append(error))
    page.on("console", lambda message: unexpected_events.append(message))
    page.on("request", record_request)

    def write_and_open(model, *args, width=1280, **kwargs):
        model.report(report_path, *args, **kwargs)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(report_path.as_uri())
        return page

    yield write_and_open
    assert unexpected_events == []
    assert page.locator("img").count() == 0
    page.close()


def make_churn_table(row_count, seed):
    rng = np.random.default_rng(seed)
    contract = rng.choice(["Month-to-month", "One year", "Two year"], row_count)
    support = rng.choice(["No", "Yes"], row_count)
    tenure = rng.integers(0, 72, row_count)
    risk = 0.03 + (contract == "Month-to-month") * (0.2 + 0.35 * (tenure < 20) + 0.3 * (support == "No"))
    X = pl.DataFrame({"Contract": contract, "TechSupport": support, "tenure": tenure})
    return X, np.where(rng.random(row_count) < risk, "Yes", "No")


@pytest.fixture(scope="session")
def churn_training_set():
    return make_churn_table(3000, seed=0)


@pytest.fixture(scope="session")
def churn_test_set():
    return make_churn_table(1000, seed=1)


@pytest.fixture(scope="session")
def churn_tree(churn_training_set):
    """A two-class tree of 8 leaves, with categorical splits."""
    return cw.TreeClassifier(criterion="gini", pruning="none", max_depth=3).fit(*churn_training_set)


@pytest.fixture(scope="session")
def letter_data():
    """Rows of 26 classes, A to Z, with noisy labels."""
    rng = np.random.default_rng(0)
    X = rng.random((4000, 3))
    class_indices = (26 * X[:, 0] + rng.normal(size=4000)).astype(int) % 26
    return X, np.array(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"))[class_indices]


@pytest.fixture(scope="session")
def letter_tree(letter_data):
    """A tree of over 1,000 leaves, trained on the first 3,000 rows of `letter_data`."""
    X, y = letter_data
    return cw.TreeClassifier(criterion="gini", pruning="none").fit(X[:3000], y[:3000])
