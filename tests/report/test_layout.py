"""The report at each screen width, in the dark theme and in print, tested in Chromium."""

import re

import pytest

import clearwood as cw

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::clearwood.DataNotice")]
# The width of an A4 page inside the report's margins, in CSS pixels.
PRINT_WIDTH = 688


@pytest.fixture(scope="module", params=["tree", "letters", "stream", "trie"])
def report_arguments(request, churn_tree, churn_training_set, churn_test_set, letter_tree, letter_data):
    if request.param == "letters":
        return letter_tree, *letter_data
    if request.param == "tree":
        return churn_tree, *churn_test_set
    estimator_class = cw.StreamTreeClassifier if request.param == "stream" else cw.TrieClassifier
    return estimator_class(class_weight="balanced").fit(*churn_training_set), *churn_test_set


def read_brightness(page, selector, property_name):
    color = page.eval_on_selector(selector, f"element => getComputedStyle(element).{property_name}")
    return sum(map(int, re.findall(r"\d+", color)[:3])) / (3 * 255)


def read_condition_heights(page):
    return page.eval_on_selector_all(".node-condition", "elements => elements.map(item => item.offsetHeight)")


def test_page_fits_each_screen_width(open_report, report_arguments):
    for width in (320, 600, 768, 900, 1280):
        page = open_report(*report_arguments, width=width, examples=True, by=0)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        cell_widths = page.eval_on_selector_all(
            "td.conditions", "cells => cells.map(cell => cell.offsetWidth)"
        )
        assert all(cell_width > 200 for cell_width in cell_widths)
        assert all(height < 60 for height in read_condition_heights(page))
        assert page.locator(".plot text").first.bounding_box()["height"] > 10


def test_print_crops_nothing(open_report, report_arguments):
    page = open_report(*report_arguments, width=PRINT_WIDTH, examples=True, by=0)
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    cropped_elements = page.eval_on_selector_all(
        "main *",
        """elements => elements
            .filter(element => element.getBoundingClientRect().right > innerWidth + 1
                || (getComputedStyle(element).overflowY === "auto"
                    && element.scrollHeight > element.clientHeight))
            .map(element => element.outerHTML.slice(0, 80))""",
    )
    assert cropped_elements == []
    assert all(height < 60 for height in read_condition_heights(page))
    assert page.eval_on_selector(".bar-chart i", "bar => getComputedStyle(bar).printColorAdjust") == "exact"


def test_pdf_has_whole_tree_and_restores_screen_view(open_report, churn_tree):
    page = open_report(churn_tree)
    page.click("#collapse-all")
    page.evaluate(
        """addEventListener("beforeprint", () => {
            window.printedCount = document.querySelectorAll(".node").length;
        })"""
    )
    assert page.pdf(format="A4").startswith(b"%PDF")
    assert page.evaluate("printedCount") == 2 * churn_tree.get_n_leaves() - 1
    assert page.locator(".node").count() == 3


def test_dark_theme_applies_on_screen_only(open_report, churn_tree):
    page = open_report(churn_tree)
    page.emulate_media(color_scheme="dark")
    assert read_brightness(page, "section", "backgroundColor") < 0.2
    assert read_brightness(page, ".node", "color") > 0.8
    page.emulate_media(media="print")
    assert read_brightness(page, "section", "backgroundColor") == 1
    assert read_brightness(page, ".node", "color") < 0.2


@pytest.mark.parametrize(("depth", "width", "node_count"), [(6, 1280, 13), (11, 1280, 13), (6, 900, 9)])
def test_initial_tree_view_is_not_clipped(open_report, depth, width, node_count):
    values = [value for value in range(depth + 1) for _ in range(2**value)]
    tree = cw.TreeClassifier(criterion="gini", pruning="none").fit({"x": values}, values)
    assert tree.get_depth() == depth
    page = open_report(tree, width=width)
    assert page.eval_on_selector("#tree", "element => element.scrollWidth <= element.clientWidth")
    assert page.locator(".node").count() == node_count
