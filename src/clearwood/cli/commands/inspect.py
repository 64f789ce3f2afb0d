"""clearwood inspect."""

import math
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from clearwood.cli.console import check_not_a_table, check_output, open_progress, print_json, print_text
from clearwood.cli.options import ColumnFlags, DataArgument, FileFlags, OptionalPath, TargetFlag
from clearwood.exceptions import InputError, format_count, truncate_text
from clearwood.export.formatting import format_table, quote_value
from clearwood.utils.files import atomic_write
from clearwood.utils.progress import Progress

if TYPE_CHECKING:
    from clearwood.io.dataset import Dataset
    from clearwood.io.profile import ColumnProfile, Profile

_MAX_DISPLAYED_CATEGORIES = 4
_MAX_DISPLAYED_CLASSES = 30
_MAX_DISPLAYED_RANKS = 30
_MAX_JSON_CATEGORIES = 1000
_MAX_NAME_LENGTH = 40
_MAX_CATEGORY_LENGTH = 24
_MAX_ORDER_LENGTH = 100


def inspect(
    data: DataArgument,
    /,
    *,
    target: TargetFlag = None,
    output: Annotated[OptionalPath, Parameter(alias=["-o", "--write-schema"])] = None,
    columns: ColumnFlags = ColumnFlags(),
    file: FileFlags = FileFlags(),
    json: bool = False,
    quiet: bool = False,
) -> None:
    """Show each column's type, range and missing values and, with a target, the class distribution.

    Parameters
    ----------
    output
        The schema file (TOML) to write, to edit and pass to any command with --schema.
    json
        Print the result as JSON.
    quiet
        Show no progress.
    """
    from clearwood.io.dataset import open_dataset
    from clearwood.io.profile import profile_dataset
    from clearwood.io.schema_file import append_checksum, is_edited

    check_output(output, data)
    check_not_a_table(output)
    if output and output.is_file() and is_edited(output.read_bytes()):
        raise InputError(f"{output} has edits that would be lost. Choose another path for -o, or delete it.")
    with (
        open_progress(quiet) as progress,
        open_dataset(file.make_source(data), target, roles=columns.make_role_spec()) as dataset,
    ):
        profile = profile_dataset(dataset, progress)
        ranking = _rank_sample_columns(dataset, profile, progress)
    if output:
        with atomic_write(output) as stream:
            stream.write(append_checksum(profile.schema_file.to_toml().encode()))
    if json:
        print_json(
            {
                "rows": profile.n_rows,
                "target": profile.schema_file.target,
                "columns": [_describe_column(column) for column in profile.columns],
                "relevance": ranking,
                "warnings": progress.warnings,
            }
        )
    else:
        print_text(_format_profile(profile, ranking))


def _rank_sample_columns(dataset: Dataset, profile: Profile, progress: Progress) -> list[dict[str, Any]]:
    """Rank the columns by information gain, and add each one's fraction of rows in semi-exclusive bins."""
    if profile.sample is None:
        return []
    from clearwood.learners.trie.relevance import rank_columns

    try:
        return rank_columns(dataset, profile.sample)
    except InputError as error:
        progress.warn(f"The columns are not ranked. {error}")
        return []


def _describe_column(column: ColumnProfile) -> dict[str, Any]:
    """Return the JSON object for `column`."""
    fields: dict[str, Any] = {
        "name": column.name,
        "type": column.column_type,
        "missing": column.n_missing,
        "left_out": column.exclusion_reason,
    }
    if column.minimum is not None:
        fields["range"] = [_to_json_bound(column.minimum), _to_json_bound(column.maximum)]
    else:
        fields["n_categories"] = column.n_categories
        fields["categories"] = dict(_list_most_common(column, _MAX_JSON_CATEGORIES))
    return fields


def _to_json_bound(bound: Any) -> Any:
    """Convert `bound` to a string, unless it is a finite number."""
    is_finite = isinstance(bound, int) or (isinstance(bound, float) and math.isfinite(bound))
    return bound if is_finite else str(bound)


def _list_most_common(column: ColumnProfile, max_items: int) -> list[tuple[Any, int]]:
    """Return up to `max_items` pairs of a category and its count. Ties are in the order of the categories."""
    return sorted(column.category_counts.items(), key=lambda item: (-item[1], item[0]))[:max_items]


def _format_profile(profile: Profile, ranking: list[dict[str, Any]]) -> str:
    size = f"{format_count(profile.n_rows, 'row')}, {format_count(len(profile.columns), 'column')}"
    sections = [size, _format_columns(profile)]
    if ranking:
        sections.append(_format_ranking(ranking))
    for column in profile.columns:
        if column.name == profile.schema_file.target:
            sections.append(_format_class_distribution(column))
    return "\n\n".join(sections) + "\n"


def _format_columns(profile: Profile) -> str:
    rows = [["#", "Column", "Type", "Missing", "Values"]]
    for index, column in enumerate(profile.columns):
        type_name: str = column.column_type
        if column.name == profile.schema_file.target:
            type_name = "target"
        elif column.exclusion_reason:
            type_name = f"ignored ({column.exclusion_reason})"
        n_missing = column.n_missing
        missing = f"{n_missing:,} ({n_missing / profile.n_rows:.1%})" if n_missing else "0"
        rows.append([str(index), _format_name(column.name), type_name, missing, _format_values(column)])
    return _format_left_aligned(rows)


def _format_values(column: ColumnProfile) -> str:
    """Return the order, the range or the most common categories of `column`."""
    if column.column_type == "ordinal":
        return truncate_text(" < ".join(map(quote_value, column.order or [])), _MAX_ORDER_LENGTH)
    if column.minimum is not None:
        return f"{column.minimum} to {column.maximum}"
    if column.n_categories is None:
        return "too many categories to count"
    count = format_count(column.n_categories, "category", "categories") if column.n_categories else ""
    categories = [
        truncate_text(quote_value(category), _MAX_CATEGORY_LENGTH)
        for category, _ in _list_most_common(column, _MAX_DISPLAYED_CATEGORIES)
    ]
    if not categories:
        return count
    if column.n_categories > _MAX_DISPLAYED_CATEGORIES:
        categories.append("...")
    return f"{count}: {', '.join(categories)}"


def _format_ranking(ranking: list[dict[str, Any]]) -> str:
    rows = [["Feature relevance", "Rows in semi-exclusive intervals", "Bits"]]
    for scores in ranking[:_MAX_DISPLAYED_RANKS]:
        rows.append(
            [_format_name(scores["name"]), f"{scores['semi_exclusive']:.1%}", f"{scores['bits']:.5f}"]
        )
    return _format_left_aligned(rows)


def _format_class_distribution(target: ColumnProfile) -> str:
    n_labeled = max(sum(target.category_counts.values()), 1)
    rows = [["Class", "Rows", "Percent"]]
    for label, count in _list_most_common(target, _MAX_DISPLAYED_CLASSES):
        rows.append([_format_name(label), f"{count:,}", f"{count / n_labeled:.1%}"])
    table = _format_left_aligned(rows)
    return f"{table}\n..." if len(target.category_counts) > _MAX_DISPLAYED_CLASSES else table


def _format_name(name: Any) -> str:
    return truncate_text(quote_value(name), _MAX_NAME_LENGTH)


def _format_left_aligned(rows: list[list[str]]) -> str:
    return format_table(rows, n_left_aligned=len(rows[0]))
