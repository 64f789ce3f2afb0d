"""Validating the fields of a parameter class."""

from numbers import Integral, Real
from typing import Any, get_args

from clearwood.exceptions import InputError, suggest_choice


def is_integer_at_least(value: object, minimum: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum


def check_choices(params: object, **literal_types: Any) -> None:
    """Raise unless each field of `params` that `literal_types` names is a member of its `Literal` type."""
    for name, literal_type in literal_types.items():
        value = getattr(params, name)
        choices = get_args(literal_type)
        if not isinstance(value, str) or value not in choices:
            raise InputError(f"{name} cannot be {value!r}. {suggest_choice(value, choices)}")


def check_integers(params: object, **minimums: int) -> None:
    """Raise unless each field of `params` that `minimums` names is None or an integer >= its minimum."""
    for name, minimum in minimums.items():
        value = getattr(params, name)
        if value is not None and not is_integer_at_least(value, minimum):
            raise InputError(f"{name} must be an integer, at least {minimum}; got {value!r}.")


def check_fractions(params: object, *names: str) -> None:
    """Raise unless each of the fields `names` of `params` is None or a number in [0, 1]."""
    for name in names:
        value = getattr(params, name)
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise InputError(f"{name} must be a number from 0 to 1; got {value!r}.")
