"""The learners' flags, which are generated from their parameter classes."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import Field, fields, make_dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from cyclopts import Parameter

from clearwood.exceptions import InputError
from clearwood.learners.params import Params
from clearwood.learners.registry import LEARNERS, LEARNERS_BY_METHOD


def parse_costs(text: str) -> Any:
    """Parse the value of --cost-matrix to a `cost_matrix` parameter."""
    costs = _parse_mapping(text, "--cost-matrix", "bad:good=5,good:bad=1")
    has_pair_keys = isinstance(costs, dict) and not any(isinstance(cost, dict) for cost in costs.values())
    return {tuple(pair.split(":")): cost for pair, cost in costs.items()} if has_pair_keys else costs


def _parse_class_weight(text: str) -> Any:
    return text if text == "balanced" else _parse_mapping(text, "--class-weight", "yes=5,no=1")


def _parse_mapping(text: str, flag: str, example: str) -> Any:
    """Parse `text`, which is JSON or NAME=NUMBER pairs. `flag` and `example` are for the error message."""
    try:
        if text.lstrip().startswith(("{", "[")):
            return json.loads(text)
        pairs = (item.rsplit("=", 1) for item in text.split(","))
        return {name.strip(): float(value) for name, value in pairs}
    except ValueError:
        raise InputError(f"{flag} takes JSON or a list such as {example}; got {text!r}.") from None


def _load_model(path: str) -> Any:
    from clearwood.serialization.model_file import load_model

    return load_model(path)


class _Conversion(NamedTuple):
    flag_type: type
    to_param: Callable[[Any], Any]


# The parameters whose value on the command line has another type than in Python.
_CONVERSIONS = {
    "class_weight": _Conversion(str, _parse_class_weight),
    "cost_matrix": _Conversion(str, parse_costs),
    "monotonic_cst": _Conversion(
        str, lambda text: _parse_mapping(text, "--monotonic-cst", "debt=1,income=-1")
    ),
    "pos_label": _Conversion(str, str),
    "min_samples_leaf": _Conversion(float, lambda value: int(value) if value % 1 == 0 else value),
    "validation": _Conversion(str, str),
    "initial_tree": _Conversion(str, _load_model),
    "intervals": _Conversion(int, int),
    "criteria": _Conversion(str, lambda text: [name.strip() for name in text.split(",")]),
    "search_budget": _Conversion(int, lambda value: value or None),
}


def _list_param_names(params_class: type[Params]) -> list[str]:
    return [field.name for field in fields(params_class)]


def _make_flag_annotation(field: Field[Any]) -> Any:
    """Return the type annotation that declares the parameter `field` to Cyclopts."""
    name = field.name
    flag_type: Any = _CONVERSIONS[name].flag_type if name in _CONVERSIONS else field.type
    help_text = field.metadata["help"]
    if field.default is not None:
        help_text += f" The default is {str(field.default).lower()}."
    titles = [spec.title for spec in LEARNERS.values() if name in _list_param_names(spec.params_class)]
    group = titles[0] if len(titles) == 1 else "Model"
    negative = f"--no-{name}" if flag_type is bool else ()
    return Annotated[flag_type | None, Parameter(help=help_text, group=group, negative=negative)]


def _make_flags_class(params_classes: Iterable[type[Params]], excluded: Collection[str] = ()) -> Any:
    """Return a dataclass with a flag for each parameter that has help text and is not in `excluded`.

    A flag that is not passed is None.
    """
    annotations = {
        field.name: _make_flag_annotation(field)
        for params_class in params_classes
        for field in fields(params_class)
        if "help" in field.metadata and field.name not in excluded
    }
    flag_fields = [(name, annotation, None) for name, annotation in annotations.items()]
    return Parameter(name="*")(make_dataclass("Flags", flag_fields, frozen=True))


if TYPE_CHECKING:
    TrainFlags = Any
    StreamFlags = Any
    CostFlags = Any
    Method = str
    StreamMethod = str
else:
    TrainFlags = _make_flags_class(spec.params_class for spec in LEARNERS.values())
    StreamFlags = _make_flags_class([LEARNERS["stream"].params_class], excluded=["n_passes"])
    CostFlags = _make_flags_class([Params], excluded=["handle_unknown"])
    Method = Literal[*LEARNERS_BY_METHOD]
    StreamMethod = Literal[*LEARNERS["stream"].methods]


def list_passed_flags(flags: object | None) -> dict[str, Any]:
    """Return the fields of the dataclass `flags` that the user set, by name."""
    return {name: value for name, value in vars(flags).items() if value is not None} if flags else {}


def convert_flags(method: str, passed_flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters of `method`, overridden by `passed_flags`. Raise for another learner's flag."""
    learner = LEARNERS_BY_METHOD[method]
    params = dict(learner.methods[method])
    for name, value in passed_flags.items():
        check_flag_applies(name, name, method)
        params[name] = _CONVERSIONS[name].to_param(value) if name in _CONVERSIONS else value
    return params


def check_flag_applies(flag_name: str, field_name: str, method: str) -> None:
    """Raise unless the learner of `method` has `field_name`, the parameter or resource of `flag_name`."""
    learner_names = [
        spec.name
        for spec in LEARNERS.values()
        if field_name in (*_list_param_names(spec.params_class), *spec.resource_names)
    ]
    if LEARNERS_BY_METHOD[method].name not in learner_names:
        flag = f"--{flag_name.replace('_', '-')}"
        raise InputError(f"{flag} is for --method {' or '.join(learner_names)}, and not for {method}.")
