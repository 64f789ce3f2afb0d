"""The one list of learners, and the one way to fit any of them."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from clearwood.learners.batch.params import TreeParams
from clearwood.learners.params import Params
from clearwood.learners.resources import Resources
from clearwood.learners.stream.params import StreamParams
from clearwood.learners.trie.params import TrieParams

if TYPE_CHECKING:
    from clearwood.learners.base import Model


@dataclass(frozen=True, kw_only=True)
class LearnerSpec:
    """Modules are named and not imported, since each learner's kernels add to the start-up time."""

    name: str  # in model files, and of its module in each package of PLUGIN_PACKAGES
    title: str
    package: str  # under clearwood.learners
    estimator_name: str
    params_class: type[Params]
    resource_names: tuple[str, ...]  # the optional fields of Resources that it honors
    methods: dict[str, dict[str, Any]]  # the parameters that each value of --method stands for

    def import_learner_module(self, package: str) -> Any:
        """Return this learner's module in `package`, one of PLUGIN_PACKAGES."""
        return import_module(f"clearwood.{package}.{self.name}")

    def fit(self, X: Any, y: Any, sample_weight: Any, params: Params, resources: Resources) -> Model:
        """Open a dataset, and pass it to the learner's `fit(dataset, params, resources)`."""
        from clearwood.io.dataset import open_dataset

        fit_module = import_module(f"clearwood.learners.{self.package}.fit")
        with open_dataset(X, y, sample_weight, params.roles, limit_bytes=resources.limit_bytes) as dataset:
            return fit_module.fit(dataset, params, resources)


PLUGIN_PACKAGES = ("serialization", "export", "explain", "report", "estimators")
_PUBLISHED_TREE = {"criterion": "gini", "subsets": "greedy", "pruning": "mdl-hybrid"}
_SPECS = (
    LearnerSpec(
        name="tree",
        title="Decision tree",
        package="batch",
        estimator_name="TreeClassifier",
        params_class=TreeParams,
        resource_names=("memory_limit", "work_dir", "client"),
        methods={
            "tree": {},
            "sliq": {"algorithm": "sliq", **_PUBLISHED_TREE},
            "sprint": {"algorithm": "sprint", **_PUBLISHED_TREE},
        },
    ),
    LearnerSpec(
        name="stream",
        title="Stream tree",
        package="stream",
        estimator_name="StreamTreeClassifier",
        params_class=StreamParams,
        resource_names=("memory_limit",),
        methods={"stream": {}, "vfdt": {"split_rule": "vfdt", "drift": False}},
    ),
    LearnerSpec(
        name="trie",
        title="Trie",
        package="trie",
        estimator_name="TrieClassifier",
        params_class=TrieParams,
        resource_names=(),
        methods={"trie": {}, "trie-class": {"variant": "published"}},
    ),
)
LEARNERS = {spec.name: spec for spec in _SPECS}
LEARNERS_BY_METHOD = {method: spec for spec in _SPECS for method in spec.methods}


def import_learner_module(package: str, model: Model) -> Any:
    """Return the module in `package` for the learner that fitted `model`."""
    return LEARNERS[model.learner_name].import_learner_module(package)
