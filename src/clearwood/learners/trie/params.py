"""The parameters of a trie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from clearwood.exceptions import InputError, suggest_choice
from clearwood.learners.params import Params, define_param
from clearwood.utils.checks import check_choices, check_fractions, check_integers

Variant = Literal["auto", "published"]
CRITERIA = ("semi-exclusive", "distance", "shape", "strength", "frequency", "majority")
_DEFAULT_PURITY = 0.75
_VARIANT_PARAMS = {"published": ("intervals", "purity", "criteria"), "auto": ("n_neighbors",)}


@dataclass(frozen=True, kw_only=True)
class TrieParams(Params):
    variant: Variant = define_param("auto", "A learned distance, or Trie-Class as published.")
    intervals: Any = define_param(
        None, "Published variant: the bins of each numeric column, unless the schema file gives a width."
    )
    purity: float | None = define_param(
        None, "Published variant: the fraction of one class that makes a bin semi-exclusive."
    )
    criteria: Sequence[str] | None = define_param(
        None, "Published variant: the decision criteria to use, as in `distance,shape`."
    )
    n_neighbors: int | None = define_param(None, "The maximum number of neighbors that vote.")
    search_budget: int | None = define_param(
        256, "The maximum number of cases that a search scores. With 0 it is exact."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choices(self, variant=Variant)
        check_integers(self, n_neighbors=1, search_budget=1)
        check_fractions(self, "purity")
        self._check_variant_params()
        if self.criteria is not None:
            _check_criteria(self.criteria)

    @property
    def effective_purity(self) -> float:
        return _DEFAULT_PURITY if self.purity is None else self.purity

    def _check_variant_params(self) -> None:
        for variant, names in _VARIANT_PARAMS.items():
            for name in names:
                if variant != self.variant and getattr(self, name) is not None:
                    raise InputError(f"{name} requires variant={variant!r}; got variant={self.variant!r}.")


def _check_criteria(criteria: Sequence[str]) -> None:
    if isinstance(criteria, str) or not len(criteria):
        raise InputError(
            f"criteria must be a list of one or more of {', '.join(CRITERIA)}; got {criteria!r}."
        )
    for name in criteria:
        if name not in CRITERIA:
            raise InputError(f"criteria has the unknown criterion {name!r}. {suggest_choice(name, CRITERIA)}")
