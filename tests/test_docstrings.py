"""Every public name has a docstring whose example runs."""

import doctest
import inspect

import pytest

import clearwood as cw
from clearwood.evaluation.monitoring.diff_result import ModelDiff
from clearwood.evaluation.monitoring.drift_result import Drift
from clearwood.evaluation.results import Comparison, Evaluation

PUBLIC_OBJECTS = [
    *(
        getattr(cw, name)
        for name in cw.__all__
        if name not in ("DataNotice", "InputError", "__version__", "datasets")
    ),
    cw.datasets.agrawal,
    Comparison,
    Drift,
    Evaluation,
    ModelDiff,
]


@pytest.mark.parametrize("public_object", PUBLIC_OBJECTS, ids=lambda item: item.__name__)
def test_docstring_example_runs(public_object, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    docstring = inspect.getdoc(public_object)
    test = doctest.DocTestParser().get_doctest(docstring, {}, public_object.__name__, None, 0)
    result = doctest.DocTestRunner().run(test)
    assert "Examples\n--------" in docstring
    assert result.attempted > 0
    assert result.failed == 0
