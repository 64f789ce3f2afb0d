"""Each learner in the registry has a matching estimator, and its module in each plugin package."""

import inspect
from dataclasses import fields

import pytest

import clearwood as cw
from clearwood.learners.registry import LEARNERS, PLUGIN_PACKAGES
from clearwood.learners.resources import Resources

for_each_learner = pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
# The fields of Params that an estimator takes in `fit`, and not in its constructor.
FIT_ARGUMENTS = {"validation"}


def collect_defaults(function):
    return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}


@for_each_learner
def test_estimator_parameters_match_learner_params_and_resources(learner):
    estimator_class = getattr(cw, learner.estimator_name)
    expected = {field.name: field.default for field in fields(learner.params_class)}
    for name in FIT_ARGUMENTS & expected.keys():
        assert collect_defaults(estimator_class.fit)[name] == expected.pop(name)
    expected |= {name: getattr(Resources(), name) for name in ("n_jobs", *learner.resource_names)}
    expected["verbose"] = False  # It selects Resources.progress.
    assert collect_defaults(estimator_class) == expected


@for_each_learner
@pytest.mark.parametrize("package", PLUGIN_PACKAGES)
def test_learner_has_module_in_plugin_package(learner, package):
    assert learner.import_learner_module(package).__name__ == f"clearwood.{package}.{learner.name}"
