"""The report's provenance section: where the model and the scored rows came from, and the parameters."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from clearwood.data.values import to_text
from clearwood.evaluation.results import Evaluation
from clearwood.evaluation.tables import ResultTable
from clearwood.exceptions import truncate_text
from clearwood.learners.base import Model
from clearwood.report.page import ReportSection
from clearwood.serialization.parameters import from_json_value, to_json_value
from clearwood.tree.costs import parse_named_costs
from clearwood.utils.version import __version__

_MAX_VALUE_LENGTH = 300


def build_provenance_section(
    model: Model, evaluation: Evaluation | None, test_file_name: str | None
) -> ReportSection:
    metadata = {
        **{key.replace("_", " ").capitalize(): value for key, value in model.provenance.items()},
        "Scored on": test_file_name,
        "Fingerprint of the scored rows": None if evaluation is None else evaluation.fingerprint,
        "Report written by": f"Clearwood {__version__}",
        # A model stores no date, so that equal fits give equal files.
        "Report date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }
    metadata_table = ResultTable(
        title="Metadata",
        rows=[[name, value] for name, value in metadata.items() if value is not None],
        note="A fingerprint is a hash of the values and labels that were read. Row order does not affect it.",
        n_left_aligned=2,
    )
    parameter_texts = {name: _format_parameter(model, name) for name in model.parameters}
    parameter_table = ResultTable(
        title="Hyperparameters",
        rows=[
            [name, truncate_text(text, _MAX_VALUE_LENGTH)] for name, text in parameter_texts.items() if text
        ],
        n_left_aligned=2,
    )
    return ReportSection("Provenance", "render_tables", {"tables": [metadata_table, parameter_table]})


def _format_parameter(model: Model, name: str) -> str:
    """Return the value of the parameter `name` as plain text, which is empty if it is not set."""
    # The round trip converts arrays and frames to lists and dicts.
    value = from_json_value(to_json_value(model.parameters[name]))
    if value is None:
        return ""
    if name == "cost_matrix" and (costs := parse_named_costs(value)) is not None:
        return "; ".join(
            f"{to_text(true_label)} predicted as {to_text(predicted_label)}: {to_text(cost)}"
            for (true_label, predicted_label), cost in costs.items()
        )
    return _format_value(value)


def _format_value(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        return "; ".join(f"{to_text(key)}: {_format_value(item)}" for key, item in value.items())
    if isinstance(value, list):
        separator = "; " if any(isinstance(item, list) for item in value) else ", "
        return separator.join(map(_format_value, value))
    return to_text(value)
