"""Classifiers that people can read and audit, on tables of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clearwood.exceptions import DataNotice, InputError
from clearwood.utils.version import __version__

if TYPE_CHECKING:
    from clearwood import datasets
    from clearwood.estimators.base import load
    from clearwood.estimators.evaluation import compare, evaluate
    from clearwood.estimators.monitoring import diff_models, measure_drift
    from clearwood.estimators.selector import RelevanceSelector
    from clearwood.estimators.stream import StreamTreeClassifier
    from clearwood.estimators.tree import TreeClassifier
    from clearwood.estimators.trie import TrieClassifier
    from clearwood.io.frames import read_table
    from clearwood.io.sampling import sample, split
    from clearwood.io.source import Source

__all__ = [
    "DataNotice",
    "InputError",
    "RelevanceSelector",
    "Source",
    "StreamTreeClassifier",
    "TreeClassifier",
    "TrieClassifier",
    "__version__",
    "compare",
    "datasets",
    "diff_models",
    "evaluate",
    "load",
    "measure_drift",
    "read_table",
    "sample",
    "split",
]

# Each is imported on first use, so that the command line never imports scikit-learn.
_MODULES_BY_NAME = {
    "TreeClassifier": "estimators.tree",
    "StreamTreeClassifier": "estimators.stream",
    "TrieClassifier": "estimators.trie",
    "RelevanceSelector": "estimators.selector",
    "compare": "estimators.evaluation",
    "evaluate": "estimators.evaluation",
    "diff_models": "estimators.monitoring",
    "measure_drift": "estimators.monitoring",
    "sample": "io.sampling",
    "split": "io.sampling",
    "load": "estimators.base",
    "read_table": "io.frames",
    "Source": "io.source",
}


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("clearwood.datasets")
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'clearwood' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"clearwood.{_MODULES_BY_NAME[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
