"""Names of tables, and names of output columns that an engine accepts and tells apart."""

from collections.abc import Sequence
from itertools import count

from clearwood.export.dialects import Dialect


def split_table_name(table: str | Sequence[str]) -> Sequence[str]:
    """Return the parts of `table`, which is either a dotted name or the list of its parts."""
    return table.split(".") if isinstance(table, str) else table


def make_output_names(names: Sequence[str], dialect: Dialect) -> list[str]:
    """Return a valid, unique identifier for each of `names`. One that is valid and unique is unchanged."""

    def compute_key(name: str) -> str:
        return name if dialect.has_case_sensitive_names else name.lower()

    candidates = [_make_valid_name(name, "", dialect) for name in names]
    # For each key, the index of the name that gets no suffix: the first, with unchanged names before others.
    owners: dict[str, int] = {}
    for index in sorted(range(len(names)), key=lambda index: candidates[index] != names[index]):
        owners.setdefault(compute_key(candidates[index]), index)
    suffix_numbers = {key: count(2) for key in owners}
    for index, name in enumerate(names):
        numbers = suffix_numbers[compute_key(candidates[index])]
        while owners.setdefault(compute_key(candidates[index]), index) != index:
            candidates[index] = _make_valid_name(name, f"_{next(numbers)}", dialect)
    return candidates


def _make_valid_name(name: str, suffix: str, dialect: Dialect) -> str:
    if dialect.max_name_length:
        length = dialect.max_name_length - len(suffix)
        is_length_in_bytes = dialect.name == "postgres"
        name = name.encode()[:length].decode(errors="ignore") if is_length_in_bytes else name[:length]
    return dialect.invalid_name_pattern.sub("_", name) + suffix
