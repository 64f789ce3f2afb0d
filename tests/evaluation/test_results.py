"""The text and notebook forms of results."""

import subprocess
import sys

from sklearn.dummy import DummyClassifier

import clearwood as cw

MARKUP = "<img src=x>"


def test_notebook_html_escapes_class_labels_and_model_names():
    X = [[0], [1]] * 10
    y = [MARKUP, "b"] * 10
    evaluation = cw.evaluate(DummyClassifier().fit(X, y), X, y)
    comparison = cw.compare({MARKUP: DummyClassifier()}, X, y)
    for result in (evaluation, comparison):
        assert MARKUP in str(result)
        assert MARKUP not in result._repr_html_()
        assert "&lt;img src=x&gt;" in result._repr_html_()


def test_importing_evaluation_and_report_does_not_import_jinja2():
    script = "import sys, clearwood.report.builder; assert 'jinja2' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
