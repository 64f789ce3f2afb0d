"""The drift page, tested in Chromium."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import clearwood as cw

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::clearwood.DataNotice")]
MARKUP = "<img src=x onerror=alert(1)>" + "w" * 80


@pytest.fixture
def open_drift_page(open_report):
    def write_page(model, X, path):
        cw.measure_drift(model, X, output=path)

    return lambda model, X, **options: open_report(
        SimpleNamespace(report=partial(write_page, model, X)), **options
    )


@pytest.mark.parametrize("estimator_class", [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier])
def test_page_fits_each_width_and_keeps_markup_as_text(open_drift_page, churn_training_set, estimator_class):
    X, y = churn_training_set
    X = X.with_columns(pl.col("Contract").replace("Month-to-month", MARKUP)).rename({"tenure": MARKUP})
    model = estimator_class().fit(X, pl.Series(MARKUP + "y", np.where(y == "Yes", MARKUP, "No")))
    for width in (320, 768, 1280):
        page = open_drift_page(model, X.with_columns(pl.col(MARKUP) / 2), width=width)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert "<img src=x" in page.inner_text(".paired-bars >> nth=-1") + page.inner_text("table")


def test_bar_lengths_are_proportional_to_the_rates(open_drift_page):
    tree = cw.TreeClassifier().fit({"age": [20, 60] * 500}, ["no", "yes"] * 500)
    page = open_drift_page(tree, {"age": [20, 60, 60, 60] * 250})
    bars = page.locator(".paired-bars").first.locator("i[style]").all()
    widths = np.array([bar.bounding_box()["width"] for bar in bars])
    assert widths / widths.sum() * 2 == pytest.approx([0.5, 0.25, 0.5, 0.75], abs=0.01)
    assert page.inner_text("h3 small >> nth=0") == "PSI 0.275, major"
