"""The roles that the user gives to columns: categorical, ordinal, ignored or included."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any

import numpy as np

from clearwood.data.names import NameIndex
from clearwood.data.values import normalize_text
from clearwood.exceptions import InputError, format_list, format_option


@dataclass
class ColumnRoles:
    """Roles by column name. The patterns also apply to columns that arrive later."""

    categorical: set[str] = field(default_factory=set)
    ordinal: dict[str, list[Any]] = field(default_factory=dict)
    ignore: set[str] = field(default_factory=set)
    ignore_patterns: list[str] = field(default_factory=list)
    include: set[str] | None = None  # None means every column
    include_patterns: list[str] = field(default_factory=list)

    def is_ignored(self, name: str) -> bool:
        if name in self.ignore or _matches_any(name, self.ignore_patterns):
            return True
        return not (self.include is None or name in self.include or _matches_any(name, self.include_patterns))

    def is_categorical(self, name: str) -> bool:
        return name in self.categorical or name in self.ordinal


@dataclass(frozen=True)
class RoleSpec:
    """The estimator parameters that select columns: by name, glob pattern, position or boolean mask."""

    categorical: Any = None
    ordinal: Mapping[Any, Sequence[Any]] | None = None
    ignore: Any = None
    include: Any = None

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> RoleSpec:
        return cls(
            categorical=parameters.get("categorical_features"),
            ordinal=parameters.get("ordinal_features"),
            ignore=parameters.get("ignore_features"),
            include=parameters.get("include_features"),
        )

    def to_parameters(self) -> dict[str, Any]:
        return {
            "categorical_features": self.categorical,
            "ordinal_features": self.ordinal,
            "ignore_features": self.ignore,
            "include_features": self.include,
        }

    def resolve(self, names: list[str], target: str | None, allows_new_columns: bool = False) -> ColumnRoles:
        """Resolve the selections among `names`. If `allows_new_columns`, they may name later columns."""
        if not isinstance(self.ordinal or {}, Mapping):
            raise InputError("ordinal_features must be a dict from a column to its values, from low to high.")
        resolver = _ColumnSelectionResolver(NameIndex(names), target, allows_new_columns)
        roles = ColumnRoles()
        roles.categorical, _ = resolver.select(self.categorical, "categorical_features")
        roles.ignore, roles.ignore_patterns = resolver.select(self.ignore, "ignore_features")
        if self.include is not None:
            roles.include, roles.include_patterns = resolver.select(self.include, "include_features")
            if not roles.include and not roles.include_patterns:
                raise InputError(f"{format_option('include_features')} selects no column.")
        for column, order in (self.ordinal or {}).items():
            roles.ordinal[resolver.find_name(column, "ordinal_features")] = list(order)
        return roles


@dataclass
class _ColumnSelectionResolver:
    name_index: NameIndex
    target: str | None
    allows_new_columns: bool

    def find_name(self, column: object, option: str) -> str:
        if self.name_index.locate(column) is None:
            if self.target is not None and normalize_text(self.target) == normalize_text(str(column)):
                return self.target
            if self.allows_new_columns and isinstance(column, str):
                return column
        return self.name_index.require_name(column, option)

    def select(self, selection: Any, option: str) -> tuple[set[str], list[str]]:
        """Return the selected names, and the glob patterns among the items of `selection`."""
        names = self.name_index.names
        if selection is None:
            return set(), []
        items: list[Any] = [selection] if isinstance(selection, str | Integral) else list(selection)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            if len(items) != len(names):
                raise InputError(f"{option} has {len(items)} booleans for {len(names)} columns.")
            return {name for name, is_selected in zip(names, items, strict=True) if is_selected}, []
        selected: set[str] = set()
        patterns: list[str] = []
        for item in self._split_lists(items):
            if not self._is_pattern(item):
                selected.add(self.find_name(item, option))
                continue
            matches = [name for name in names if name != self.target and _matches_any(name, [item])]
            if not matches and not self.allows_new_columns:
                raise InputError(
                    f"{format_option(option)}: no column matches {item!r}. "
                    f"The columns are {format_list(names, 20)}."
                )
            selected.update(matches)
            patterns.append(item)
        return selected, patterns

    def _split_lists(self, items: list[Any]) -> list[Any]:
        """Split "a,b", as a flag may list several columns, unless a column has that name."""
        result: list[Any] = []
        for item in items:
            is_list = isinstance(item, str) and self.name_index.find(item) is None
            result += item.split(",") if is_list else [item]
        return result

    def _is_pattern(self, item: object) -> bool:
        return (
            isinstance(item, str)
            and any(symbol in item for symbol in "*?[")
            and self.name_index.find(item) is None
        )


def _matches_any(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(normalize_text(name), normalize_text(pattern)) for pattern in patterns)
