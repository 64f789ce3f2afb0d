"""clearwood export."""

import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from clearwood.cli.console import check_not_a_table, check_output
from clearwood.cli.options import OptionalPath, PathArgument
from clearwood.exceptions import InputError
from clearwood.utils.files import atomic_write

Format = Literal["text", "rules", "json", "dot", "svg", "sql", "onnx", "pmml"]


def export(
    model: PathArgument,
    /,
    *,
    format: Format | None = None,
    output: Annotated[OptionalPath, Parameter(alias="-o")] = None,
    max_depth: int | None = None,
    table: str | None = None,
    dialect: str | None = None,
    keep: list[str] | None = None,
    proba: bool = False,
    leaf: bool = False,
    reasons: int | None = None,
    missing: str | None = None,
    majority_leaves: bool = False,
) -> None:
    """Export a model as SQL, ONNX, PMML, rules, JSON or a diagram.

    Parameters
    ----------
    model
        A model file.
    format
        The export format. The default is the output's file extension, or text.
    output
        The file to write. The default is stdout.
    max_depth
        Text, SVG and DOT: the maximum depth to show.
    table
        SQL: the table to select from. The default is data.
    dialect
        SQL: sqlite (the default), duckdb, postgres, mysql (also for MariaDB), spark, bigquery or snowflake.
    keep
        SQL: a column to copy, such as a key. May be repeated.
    proba
        SQL: add each class's probability.
    leaf
        SQL: add the id of each row's leaf.
    reasons
        SQL: add this many reason codes, as `predict --reasons` does.
    missing
        ONNX: the string that means a missing value. The default is the empty string.
    majority_leaves
        Export a stream tree with majority-class leaves. Its predictions may differ from the original's.
    """
    from clearwood.export.models import export_model
    from clearwood.export.tree import EXPORTERS
    from clearwood.serialization.model_file import load_model

    check_output(output, model)
    check_not_a_table(output)
    suffix = output.suffix[1:].lower() if output else ""
    format_name = format or (suffix if suffix in EXPORTERS else "text")
    loaded_model = load_model(model)
    if majority_leaves:
        loaded_model = loaded_model.with_majority_leaves()
    if format_name == "onnx" and output is None and sys.stdout.isatty():
        raise InputError("ONNX is binary and cannot be written to a terminal. Pass --output.")
    options = {
        "max_depth": max_depth,
        "table": table,
        "dialect": dialect,
        "keep": keep,
        "proba": proba or None,
        "leaf": leaf or None,
        "reasons": reasons,
        "missing": missing,
    }
    user_options = {name: value for name, value in options.items() if value is not None}
    exported = export_model(loaded_model, format_name, **user_options)
    content = exported if isinstance(exported, bytes) else exported.encode()
    if output is None:
        sys.stdout.buffer.write(content)
        return
    with atomic_write(output) as stream:
        stream.write(content)
