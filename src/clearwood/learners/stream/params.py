"""The parameters of a stream tree."""

from dataclasses import dataclass
from typing import Any, Literal

from clearwood.exceptions import InputError
from clearwood.learners.params import Params, define_param
from clearwood.tree.costs import check_threshold
from clearwood.utils.checks import check_choices, check_fractions, check_integers

SplitRule = Literal["auto", "vfdt", "efdt"]
LeafPrediction = Literal["auto", "majority", "naive-bayes", "adaptive"]


@dataclass(frozen=True, kw_only=True)
class StreamParams(Params):
    """None and "auto" select the default of the split rule."""

    split_rule: SplitRule = define_param("auto", "The statistical test by which a leaf splits.")
    drift: bool = define_param(True, "Detect concept drift, and replace outdated subtrees.")
    delta: float | None = define_param(None, "The significance level of a split.")
    tau: float = define_param(0.05, "VFDT breaks a tie once the Hoeffding bound is below this.")
    grace_period: int | None = define_param(None, "The minimum rows between a leaf's split attempts.")
    leaf_prediction: LeafPrediction = define_param("auto", "How leaves predict.")
    max_depth: int | None = define_param(None, "The maximum depth of the tree.")
    # The value is a Model. The flag names its file.
    initial_tree: Any = define_param(None, "A model file to warm-start from.", is_stored=False)
    n_passes: int = define_param(1, "The number of passes over the table.", is_stored=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choices(self, split_rule=SplitRule, leaf_prediction=LeafPrediction)
        check_integers(self, grace_period=1, max_depth=0, n_passes=1)
        check_fractions(self, "delta", "tau")
        if self.threshold is not None:
            check_threshold(self.threshold, self.cost_matrix)
        if self.delta == 0:
            raise InputError(f"delta must be in (0, 1]; got {self.delta!r}.")
        if self.tau is None:
            raise InputError("tau must be a number from 0 to 1; got None.")
        if self.drift not in (True, False):
            raise InputError(f"drift must be True or False; got {self.drift!r}.")
