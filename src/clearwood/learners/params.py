"""The parameters that every learner has. Estimators and command-line flags are derived from these classes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from clearwood.data.metadata import HandleUnknown
from clearwood.data.roles import RoleSpec
from clearwood.data.schema import Column
from clearwood.exceptions import InputError
from clearwood.tree.costs import Costs, make_costs
from clearwood.utils.arrays import Array
from clearwood.utils.checks import check_choices


def define_param(default: Any, help_text: str, is_stored: bool = True) -> Any:
    """Return a dataclass field that is also a flag with `help_text`.

    A parameter that is not `is_stored` is an input of one fit, and is left out of the model.
    """
    return field(default=default, metadata={"help": help_text, "is_stored": is_stored})


@dataclass(frozen=True, kw_only=True)
class Params:
    categorical_features: Any = None
    ordinal_features: Any = None
    ignore_features: Any = None
    include_features: Any = None
    class_weight: Any = define_param(
        None, "For imbalanced classes: `balanced`, or weights such as `yes=5,no=1`."
    )
    cost_matrix: Any = define_param(
        None, "Misclassification costs as `TRUE:PREDICTED=COST`, such as `bad:good=5,good:bad=1`, or as JSON."
    )
    pos_label: Any = define_param(
        None, "The positive class, such as `fraud`. The default is the second of two in sorted order."
    )
    threshold: float | None = define_param(
        None, "With two classes, predict the positive class from this probability."
    )
    handle_unknown: HandleUnknown = define_param("warn", "What prediction does with an unseen category.")

    def __post_init__(self) -> None:
        # A grid search passes NumPy scalars, which overflow and lack some methods of Python's numbers.
        for name, value in vars(self).items():
            if isinstance(value, np.number | np.bool_):
                object.__setattr__(self, name, value.item())
        check_choices(self, handle_unknown=HandleUnknown)
        if np.ndim(self.pos_label) or not isinstance(self.pos_label, Hashable):
            raise InputError(f"pos_label must be one class label; got {self.pos_label!r}.")

    def make_costs(self, target: Column, class_counts: Array) -> Costs:
        """Return the costs that these parameters give to the classes of `target`."""
        return make_costs(
            target, class_counts, self.class_weight, self.cost_matrix, self.threshold, self.pos_label
        )

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Return the parameters that `values` has, with defaults for the rest. Other keys are ignored."""
        return cls(**{item.name: values[item.name] for item in fields(cls) if item.name in values})

    @property
    def roles(self) -> RoleSpec:
        return RoleSpec.from_parameters(vars(self))

    def to_dict(self) -> dict[str, Any]:
        """Return the parameters that a model stores."""
        return {
            item.name: getattr(self, item.name)
            for item in fields(self)
            if item.metadata.get("is_stored", True)
        }

    def without_fit_inputs(self) -> Self:
        """Return a copy that refers to no table or model, and so can be kept or sent to workers."""
        return self.from_mapping(self.to_dict())
