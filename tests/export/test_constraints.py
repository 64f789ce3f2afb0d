"""Each display of a constrained tree's probabilities says that leaves may be pooled."""

import pytest

import clearwood as cw


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize(
    ("monotonic_cst", "has_note"), [({"debt": 1}, True), ({"age": 1}, False), (None, False)]
)
def test_pooling_note_appears_only_for_split_on_constrained_column(monotonic_cst, has_note, tmp_path):
    X = {"debt": [1, 2] * 50, "age": [30] * 100}
    tree = cw.TreeClassifier(monotonic_cst=monotonic_cst).fit(X, [0, 1] * 50)
    tree.report(tmp_path / "report.html")
    texts = [tree.export(name) for name in ("text", "rules", "dot", "svg")]
    texts += [str(tree.explain(X)[0]), (tmp_path / "report.html").read_text()]
    for text in texts:
        assert ("violate the monotonic constraint" in text) == has_note
