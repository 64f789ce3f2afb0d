"""Finding columns by name or position."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral

from clearwood.data.schema import MAX_COLUMNS, Schema
from clearwood.data.values import normalize_text
from clearwood.exceptions import InputError, format_list, format_option, suggest_choice


class NameIndex:
    """A table's column names. An exact name wins; otherwise letter case and padding do not matter."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._exact = {name: index for index, name in enumerate(names)}
        self._has_duplicates = len(self._exact) < len(names)
        self._folded: dict[str, list[int]] = {}

    def append(self, name: str) -> None:
        self._exact.setdefault(name, len(self.names))
        if self._folded:
            self._folded.setdefault(normalize_text(name), []).append(len(self.names))
        self.names.append(name)

    def _find_similar(self, name: str) -> list[int]:
        if not self._folded:
            folded: dict[str, list[int]] = {}
            for index, other in enumerate(self.names):
                folded.setdefault(normalize_text(other), []).append(index)
            self._folded = folded
        return self._folded.get(normalize_text(name), [])

    def find(self, name: str) -> int | None:
        if name in self._exact:
            if self._has_duplicates:
                check_names([other for other in self.names if other == name])
            return self._exact[name]
        matches = self._find_similar(name)
        if len(matches) > 1:
            candidates = format_list(self.names[index] for index in matches)
            raise InputError(f"{name!r} could mean {candidates}. Give its exact case.")
        return matches[0] if matches else None

    def find_or_add(self, names: list[str], can_add: Callable[[str], bool]) -> list[int | None]:
        """Return a distinct index for each of `names`, appending the new ones that `can_add` accepts."""
        indices = [self._exact.get(name) for name in names]
        used_indices = set(indices)
        for position, name in enumerate(names):
            if indices[position] is not None:
                continue
            candidates = [index for index in self._find_similar(name) if index not in used_indices]
            if not candidates and can_add(name):
                candidates = [len(self.names)]
                self.append(name)
            indices[position] = candidates[0] if candidates else None
            used_indices.add(indices[position])
        return indices

    def locate(self, column: object) -> int | None:
        """Return the index of a column given by name, or by position from 0 or from -1 at the end."""
        index = None if isinstance(column, Integral) else self.find(str(column))
        if index is not None or not re.fullmatch(r"-?[0-9]{1,9}", str(column)):
            return index
        position = int(str(column))
        if -len(self.names) <= position < len(self.names):
            return position % len(self.names)
        return self.find(str(column))

    def require(self, column: object, option: str) -> int:
        """As `locate`, but raise an InputError that names `option` if there is no such column."""
        index = self.locate(column)
        if index is None:
            hint = " Positions count from 0." if str(column).isdecimal() else ""
            raise InputError(
                f"{format_option(option)}: there is no column {column!r}. "
                f"{suggest_choice(column, self.names)}{hint}"
            )
        return index

    def require_name(self, column: object, option: str) -> str:
        return self.names[self.require(column, option)]


def list_canonical_names(names: Iterable[str]) -> list[str]:
    """Return for each of `names` the first one that equals it apart from letter case and padding."""
    first_names: dict[str, str] = {}
    return [first_names.setdefault(normalize_text(name), name) for name in names]


def is_unnamed_index(name: str) -> bool:
    """Return True for the column in which pandas or Dask saves an index that has no name."""
    return name.startswith("__index_level_") or name == "__null_dask_index__"


def check_names(names: list[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"The table has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    if len(set(names)) < len(names):
        duplicates = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"Columns are matched by name, but these names repeat: {format_list(duplicates)}.")


def make_missing_columns_error(missing_names: Sequence[str], available_names: Sequence[object]) -> InputError:
    return InputError(
        f"The model needs the column {format_list(missing_names)}, "
        f"but the data has {format_list(available_names) or 'none'}."
    )


def match_columns(
    names: list[str], has_feature_names: bool, schema: Schema, used_indices: Sequence[int]
) -> list[int]:
    """Return the index in `names` of each used column of `schema`.

    Columns match by name if both sides have names, and otherwise by position. Generated names such as x1
    match only if all are present or the widths differ, since another table may count them from 1.
    """
    has_same_width = len(names) == len(schema.columns)
    if has_feature_names and (schema.has_feature_names or not has_same_width or {*names} == {*schema.names}):
        name_index = NameIndex(names)
        matches = [name_index.find(schema.names[index]) for index in used_indices]
        if None not in matches:
            return [match for match in matches if match is not None]
        if schema.has_feature_names:
            missing_names = [
                schema.names[index]
                for index, match in zip(used_indices, matches, strict=True)
                if match is None
            ]
            raise make_missing_columns_error(missing_names, names)
    if not has_same_width:
        raise InputError(
            f"X has {len(names)} features, "
            f"but Clearwood is expecting {len(schema.columns)} features as input. "
            "Without column names, all features are required, in their training order."
        )
    return list(used_indices)
