"""The parameters of a batch tree."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from clearwood.exceptions import InputError
from clearwood.learners.params import Params, define_param
from clearwood.utils.checks import check_choices, check_integers, is_integer_at_least

Algorithm = Literal["auto", "histogram", "sliq", "sprint"]
Criterion = Literal["auto", "gini", "entropy"]
SubsetSearch = Literal["auto", "greedy"]
Pruning = Literal["auto", "none", "mdl-full", "mdl-partial", "mdl-hybrid"]
Search = Literal["auto", "greedy", "thorough"]
ObjectiveName = Literal["auto", "error", "log_loss"]

# Greedy growth is as accurate as the search for larger trees.
_MAX_SMALL_TREE_LEAVES = 32


@dataclass(frozen=True, kw_only=True)
class TreeParams(Params):
    algorithm: Algorithm = define_param("auto", "How the best splits are found. The tree is the same.")
    criterion: Criterion = define_param("auto", "The split criterion.")
    subsets: SubsetSearch = define_param("auto", "The search for categorical splits.")
    pruning: Pruning = define_param("auto", "The pruning method, which limits overfitting.")
    search: Search = define_param(
        "auto", "`auto` searches for the best tree of at most 32 leaves or depth 5. `thorough` tries harder."
    )
    objective: ObjectiveName = define_param("auto", "What pruning and the search minimize.")
    max_depth: int | None = define_param(None, "The maximum depth of the tree.")
    max_leaf_nodes: int | None = define_param(None, "The maximum number of leaves.")
    min_samples_leaf: int | float = define_param(1, "The minimum rows in a leaf or, below 1, their fraction.")
    monotonic_cst: Any = define_param(
        None,
        "Columns with which the positive class's probability must rise or fall, as in `debt=1,income=-1`.",
    )
    validation: Any = define_param(None, "A validation set to prune on.", is_stored=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choices(self, algorithm=Algorithm, criterion=Criterion, subsets=SubsetSearch, pruning=Pruning)
        check_choices(self, search=Search, objective=ObjectiveName)
        check_integers(self, max_depth=0, max_leaf_nodes=1)
        if self.validation is not None and self.pruning != "auto":
            raise InputError(f"A validation set replaces pruning={self.pruning!r}. Pass one or the other.")
        if self.search == "thorough" and not self._can_search:
            raise InputError(
                "search='thorough' requires criterion='auto' and pruning='auto', without a validation set."
            )
        if self.objective != "auto" and self.pruning != "auto":
            raise InputError(f"objective={self.objective!r} requires pruning='auto'; got {self.pruning!r}.")
        min_samples_leaf = self.min_samples_leaf
        is_fraction = isinstance(min_samples_leaf, Real) and 0 < min_samples_leaf < 1
        if not (is_fraction or is_integer_at_least(min_samples_leaf, 1)):
            raise InputError(
                "min_samples_leaf must be an integer of at least 1, or a fraction in (0, 1); "
                f"got {min_samples_leaf!r}."
            )

    @property
    def _can_search(self) -> bool:
        return self.criterion == "auto" and self.pruning == "auto" and self.validation is None

    @property
    def leaf_budget(self) -> int | None:
        """The maximum number of leaves that `max_leaf_nodes` and `max_depth` allow."""
        if self.max_depth is None:
            return self.max_leaf_nodes
        leaves_at_depth = 1 << min(int(self.max_depth), 62)
        return min(self.max_leaf_nodes or leaves_at_depth, leaves_at_depth)

    @property
    def is_small_tree(self) -> bool:
        return self.leaf_budget is not None and self.leaf_budget <= _MAX_SMALL_TREE_LEAVES

    @property
    def uses_search(self) -> bool:
        """Whether the tree comes from the search, and not from greedy growth alone."""
        if self.search == "auto":
            return self._can_search and self.is_small_tree and self.leaf_budget != 1
        return self.search == "thorough" and self.leaf_budget != 1

    @property
    def searches_small_tree(self) -> bool:
        return self.uses_search and self.is_small_tree
