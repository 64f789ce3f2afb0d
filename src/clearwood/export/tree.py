"""The export formats of a batch tree."""

import inspect
from collections.abc import Callable
from typing import Any

from clearwood.exceptions import InputError, format_count, suggest_choice
from clearwood.export.constraints import describe_pooling
from clearwood.export.formatting import format_fractions
from clearwood.export.graphs import export_dot, export_svg
from clearwood.export.json import export_json
from clearwood.export.onnx import export_onnx
from clearwood.export.pmml import export_pmml
from clearwood.export.rules import export_rules
from clearwood.export.sql import export_sql
from clearwood.export.text import export_text
from clearwood.learners.batch.model import TreeModel

# The parameters of each exporter are a tree, its schema, and then its options.
EXPORTERS: dict[str, Callable[..., str | bytes]] = {
    "text": export_text,
    "rules": export_rules,
    "json": export_json,
    "dot": export_dot,
    "svg": export_svg,
    "sql": export_sql,
    "onnx": export_onnx,
    "pmml": export_pmml,
}
# Parameters of exporters that the model's attribute of the same name fills, and no user.
_MODEL_PARAMETERS = ("provenance", "positive_class_index", "overrides")


def export_model(model: TreeModel, format_name: str, **options: Any) -> Any:
    """Call the exporter of `format_name`. Raise if `options` has a name that it does not accept."""
    if format_name not in EXPORTERS:
        raise InputError(
            f"Unknown export format {format_name!r}. {suggest_choice(format_name, list(EXPORTERS))}"
        )
    exporter = EXPORTERS[format_name]
    parameter_names = list(inspect.signature(exporter).parameters)[2:]
    option_names = [name for name in parameter_names if name not in (*_MODEL_PARAMETERS, "pooling_note")]
    unknown_names = sorted(options.keys() - set(option_names))
    if unknown_names:
        public_names = [name for name in option_names if name != "leaf_models"]
        raise InputError(
            f"The {format_name} export has no option {unknown_names[0]!r}. "
            f"Its options are: {', '.join(public_names) or 'none'}."
        )
    options |= {name: getattr(model, name) for name in _MODEL_PARAMETERS if name in parameter_names}
    if "pooling_note" in parameter_names:
        options["pooling_note"] = describe_pooling(model)
    return exporter(model.tree, model.schema, **options)


def format_structure(model: TreeModel, max_depth: int | None) -> str:
    """Return the size, the feature importances and the splits of `model`, down to `max_depth`."""
    return format_heading(model.summarize()) + export_model(model, "text", max_depth=max_depth)


def format_heading(summary: dict[str, Any]) -> str:
    return (
        f"{format_size(summary)}. A rate is observed in the training rows, and smoothed to give the "
        "predicted probability.\n"
        f"Feature importance: {format_fractions(summary['importances']) or 'no column is used'}\n\n"
    )


def format_size(summary: dict[str, Any]) -> str:
    return f"{format_count(summary['leaves'], 'leaf', 'leaves')}, depth {summary['depth']}"


def format_training_result(summary: dict[str, Any]) -> str:
    return f"{format_size(summary)}, training accuracy {summary['training_accuracy']:.1%}"
