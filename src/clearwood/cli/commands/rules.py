"""clearwood rules."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from clearwood.cli.console import check_output, open_progress, print_text
from clearwood.cli.options import FileFlags, HandleUnknownFlag, OptionalPath, PathArgument, TargetFlag
from clearwood.exceptions import InputError

if TYPE_CHECKING:
    import polars as pl


def rules(
    model: PathArgument,
    data: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    label: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    min_precision: float | None = None,
    output: Annotated[OptionalPath, Parameter(alias="-o", allow_leading_hyphen=True)] = None,
    json: bool = False,
    dialect: str = "sqlite",
    table: str = "data",
    target: TargetFlag = None,
    weight: Annotated[str | None, Parameter(alias="--sample-weight")] = None,
    handle_unknown: HandleUnknownFlag = None,
    file: FileFlags = FileFlags(),
    n_jobs: int | None = None,
    quiet: bool = False,
) -> None:
    """List a tree's rules, with their precision, lift, recall and SQL WHERE clauses.

    Parameters
    ----------
    model
        A model file.
    data
        Held-out rows to score the rules on. The default is the counts of the training rows.
    label
        The class to score every rule for. The default is the class that each predicts.
    min_precision
        The minimum precision of the rules to list, from 0 to 1.
    output
        A .csv or .parquet file to write, with the SQL clauses. `-` is CSV on stdout.
    json
        Print the rules as JSON, with the SQL clauses.
    dialect
        The SQL dialect: sqlite, duckdb, postgres, mysql, spark, bigquery or snowflake.
    table
        The table that the clauses will filter. Only MySQL needs it, for columns with a time zone.
    weight
        The column of sample weights.
    n_jobs
        The number of threads. The default is all cores.
    quiet
        Show no progress.
    """
    from clearwood.cli.models import load_models
    from clearwood.explain.rule_table import RuleOptions, build_rule_table
    from clearwood.export.models import require_tree
    from clearwood.export.readable import ConditionFormatter
    from clearwood.io.writers import write_table

    if json and output:
        raise InputError("--json and --output are mutually exclusive.")
    check_output(output, model, data, file.schema)
    options = RuleOptions(label=label, min_precision=min_precision, dialect=dialect, table=table)
    [loaded_model] = load_models(model, handle_unknown=handle_unknown)
    with open_progress(quiet) as progress:
        source = None if data is None else file.make_source(data)
        frame = build_rule_table(loaded_model, source, target, weight, options, n_jobs, progress)
    if output:
        write_table([frame], output)
    elif json:
        print_text(frame.write_json() + "\n")
    elif frame.is_empty():
        print_text(f"No rule has a precision of at least {min_precision}.\n")
    else:
        formatter = ConditionFormatter(require_tree(loaded_model, "Rules"), loaded_model.schema)
        print_text("\n".join([*_format_rules(frame), *formatter.list_legend_lines()]) + "\n")


def _format_rules(frame: pl.DataFrame) -> list[str]:
    """Return the lines of a table of the scores, each followed by its condition."""
    from clearwood.export.formatting import format_percentage, format_table, quote_value

    def format_rate(rate: float | None) -> str:
        return "-" if rate is None else format_percentage(rate)

    cells = [["label", "prediction", "leaf", "rows", "precision", "lift", "cumulative recall"]]
    cells += [
        [
            quote_value(rule["label"]),
            quote_value(rule["prediction"]),
            str(rule["leaf"]),
            f"{round(rule['rows'], 2):,}",
            format_rate(rule["precision"]),
            "-" if rule["lift"] is None else f"{rule['lift']:.2f}",
            format_rate(rule["cumulative_recall"]),
        ]
        for rule in frame.drop("sql").iter_rows(named=True)
    ]
    lines = format_table(cells, n_left_aligned=2).split("\n")
    conditions = ["condition", *frame["condition"]]
    return [f"{line}  {condition}" for line, condition in zip(lines, conditions, strict=True)]
