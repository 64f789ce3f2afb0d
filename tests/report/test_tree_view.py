"""The report's tree and rule table, tested in Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

import clearwood as cw
from clearwood.export.rules import list_rules

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::clearwood.DataNotice")]


def read_column(page, column):
    return [text.strip() for text in page.locator(f"#rules td.{column}").all_text_contents()]


def read_leaf_ids(page):
    return list(map(int, read_column(page, "leaf-id")))


def get_selected_node(page):
    return int(page.get_attribute("#tree .selected", "data-node"))


def is_inside_tree_viewport(page, selector):
    return page.eval_on_selector_all(
        selector,
        """elements => {
            const outer = document.getElementById("tree").getBoundingClientRect();
            return elements.length > 0 && outer.height <= innerHeight && elements.every(element => {
                const inner = element.getBoundingClientRect();
                return inner.left >= outer.left - 1 && inner.right <= outer.right + 1
                    && inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
            });
        }""",
    )


def test_boxes_and_rules_show_positive_class_figures(
    open_report, churn_tree, churn_training_set, churn_test_set
):
    X, y = churn_training_set
    X_test, y_test = churn_test_set
    page = open_report(churn_tree, X_test, y_test)
    assert "Contract = Month-to-month" in page.inner_text("#tree")
    assert all("Yes: " in text for text in page.locator(".node").all_inner_texts())
    leaves = churn_tree.apply(X)
    test_leaves = churn_tree.apply(X_test)
    for leaf in np.unique(leaves):
        probability = f"{churn_tree.predict_proba(X)[leaves == leaf][0, 1]:.1%}"
        observed_rate = f"{np.mean(y[leaves == leaf] == 'Yes'):.1%}"
        box_text = page.inner_text(f"#box-{leaf}")
        assert f"Leaf {leaf}\n" in box_text
        assert f"{probability} smoothed" in box_text
        assert f"{observed_rate} observed" in box_text
        row = page.locator(f"[data-leaf='{leaf}']")
        assert row.locator(".probability").inner_text() == probability
        assert row.locator(".observed-rate").inner_text() == observed_rate
        if leaf in test_leaves:
            test_rate = np.mean(y_test[test_leaves == leaf] == "Yes")
            assert row.locator(".scored-rate").inner_text().startswith(f"{test_rate:.1%}")


def test_rules_show_test_accuracy_if_test_set_has_unseen_class(open_report, churn_tree, churn_test_set):
    X, y = churn_test_set
    assert "Test accuracy" in open_report(churn_tree, X, ["other", *y[1:]]).inner_text("#rules thead")


def test_rule_conditions_match_rules_export(open_report, churn_training_set):
    X, y = churn_training_set
    regions = np.random.default_rng(0).choice(list("abcdefgh"), len(y))
    X = X.with_columns(tenure=X["tenure"].replace(5, None), region=regions)
    tree = cw.TreeClassifier(criterion="gini", pruning="none", max_depth=6).fit(X, y)
    page = open_report(tree)
    rules = list_rules(tree.model_.tree, tree.model_.schema)
    conditions = dict(zip(read_leaf_ids(page), read_column(page, "conditions"), strict=True))
    assert conditions == {rule.leaf: rule.condition for rule in rules}
    assert any("or missing)" in condition for condition in conditions.values())


def test_box_color_follows_risk(open_report, churn_tree):
    page = open_report(churn_tree)
    redness = page.eval_on_selector_all(
        ".node",
        """boxes => boxes.map(box => {
            const [red, , blue] = getComputedStyle(box).backgroundColor.match(/[\\d.]+/g);
            return [Number(box.dataset.node), red - blue];
        })""",
    )
    probabilities = churn_tree.model_.tree.probabilities[:, 1]
    by_risk = [value for node, value in sorted(redness, key=lambda item: probabilities[item[0]])]
    assert by_risk == sorted(by_risk)
    assert by_risk[0] < 0 < by_risk[-1]


@pytest.mark.parametrize("width", [1280, 375])
def test_boxes_and_rules_link_to_each_other(open_report, churn_tree, width):
    page = open_report(churn_tree, width=width)
    page.click("#box-1 button")
    assert read_leaf_ids(page) != []
    assert set(read_leaf_ids(page)) == {
        int(box.get_attribute("data-node")) for box in page.locator("#node-1 .leaf").all()
    }
    page.click("#box-9 b")
    assert read_leaf_ids(page) == [9]
    expect(page.locator("[data-leaf='9']")).to_be_in_viewport()
    page.click("#clear-filters")
    page.click("#collapse-all")
    page.click("[data-leaf='12'] button")
    assert get_selected_node(page) == 12
    expect(page.locator("#box-12")).to_be_in_viewport()


@pytest.mark.parametrize("width", [1280, 375])
def test_rules_sort_by_risk_and_rows(open_report, churn_tree, width):
    page = open_report(churn_tree, width=width)
    tree = churn_tree.model_.tree
    row_counts = tree.counts.sum(axis=1)
    assert (np.diff(row_counts[read_leaf_ids(page)]) <= 0).all()
    page.click("th.probability button")
    assert (np.diff(tree.probabilities[read_leaf_ids(page), 1]) <= 0).all()
    page.click("th.probability button")
    assert (np.diff(tree.probabilities[read_leaf_ids(page), 1]) >= 0).all()
    assert page.get_attribute("th.probability", "aria-sort") == "ascending"


def test_search_and_filter_select_rules_by_class(open_report, churn_tree, letter_tree):
    for tree, label in ((letter_tree, "A"), (churn_tree, "No")):
        page = open_report(tree)
        rules = list_rules(tree.model_.tree, tree.model_.schema)
        expected_leaves = {rule.leaf for rule in rules if rule.prediction == label}
        page.fill("#rule-search", label)
        assert set(read_leaf_ids(page)) == expected_leaves
        page.fill("#rule-search", "")
        page.select_option("#class-filter", label=label)
        assert set(read_leaf_ids(page)) == expected_leaves
    page.click("#clear-filters")
    page.fill("#rule-search", "contr month-to-month")
    assert set(read_leaf_ids(page)) == {rule.leaf for rule in rules if "Month-to-month" in rule.condition}


def test_keyboard_operates_tree_and_rules(open_report, churn_tree):
    page = open_report(churn_tree)
    page.focus("#zoom-to-fit")
    page.keyboard.press("Tab")
    expect(page.locator("#tree")).to_be_focused()
    for key, expected_node, expected_box_count in [
        ("ArrowLeft", 0, 1),
        ("ArrowRight", 0, 3),
        ("ArrowRight", 1, 3),
        ("ArrowDown", 2, 3),
        ("Space", 2, 5),
        ("End", 6, 5),
        ("ArrowUp", 5, 5),
        ("ArrowLeft", 2, 5),
        ("Home", 0, 5),
        ("ArrowDown", 1, 5),
    ]:
        page.keyboard.press(key)
        assert (get_selected_node(page), page.locator(".node").count()) == (expected_node, expected_box_count)
    assert page.get_attribute("#tree", "aria-activedescendant") == "node-1"
    box_width = page.locator("#box-1").bounding_box()["width"]
    page.keyboard.press("+")
    assert page.locator("#box-1").bounding_box()["width"] > box_width
    page.keyboard.press("Enter")
    assert len(read_leaf_ids(page)) == 4
    page.keyboard.press("Enter")
    assert get_selected_node(page) == read_leaf_ids(page)[0]
    expect(page.locator("#tree")).to_be_focused()


@pytest.mark.parametrize("width", [1280, 375])
def test_fit_shows_every_expanded_node(open_report, letter_tree, width):
    page = open_report(letter_tree, width=width)
    for _ in range(3):
        page.click("#zoom-to-fit")
        assert is_inside_tree_viewport(page, "#tree [data-node]")
        page.click("#expand-level")
        assert width < 900 or is_inside_tree_viewport(page, "#box-0")
    page.click("#expand-all")
    page.click("#zoom-to-fit")
    assert page.locator("#tree [data-node]").count() == 2 * letter_tree.get_n_leaves() - 1
    assert is_inside_tree_viewport(page, "#tree [data-node]")
    page.click("#overview [data-node='2']")
    expect(page.locator("#box-2")).to_be_in_viewport()


def test_expanded_children_scroll_into_view(open_report, letter_tree):
    page = open_report(letter_tree)
    left_children = letter_tree.model_.tree.left
    page.click("#collapse-all")
    node = 2
    depth = 1
    while (left_child := left_children[node]) >= 0:
        page.click(f"#box-{node} b")
        for child in (left_child, left_child + 1):
            expect(page.locator(f"#box-{child}")).to_be_in_viewport(ratio=0.95)
        node = left_child if left_children[left_child] >= 0 else left_child + 1
        depth += 1
    assert depth > 6


def test_tree_with_10000_leaves_draws_few_boxes_and_rules(open_report):
    rng = np.random.default_rng(0)
    X = rng.random((50_000, 3))
    y = rng.integers(0, 2, 50_000)
    tree = cw.TreeClassifier(pruning="none", criterion="gini").fit(X, y)
    assert tree.get_n_leaves() > 10_000
    page = open_report(tree, X, y)
    page.click("#expand-all")
    assert page.is_visible("#overview")
    assert len(read_leaf_ids(page)) == 100
    page.click("#show-more-rules")
    assert len(read_leaf_ids(page)) == 300
    leaf = read_leaf_ids(page)[5]
    page.fill("#rule-search", read_column(page, "conditions")[5])
    assert len(read_leaf_ids(page)) < 10
    page.click(f"[data-leaf='{leaf}'] button")
    expect(page.locator(f"#box-{leaf}")).to_be_in_viewport()
    assert page.locator(".node").count() < 1000


def test_tree_with_one_leaf_has_one_rule(open_report):
    page = open_report(cw.TreeClassifier().fit([[0], [0]], ["a", "b"]))
    assert read_column(page, "conditions") == ["always"]
    assert "a: " not in page.inner_text("#box-0")
