"""The export formats of a stream tree, and its drift events as text."""

import math
from collections.abc import Mapping
from typing import Any

from clearwood.exceptions import InputError, format_count
from clearwood.export import tree as batch_export
from clearwood.export.formatting import MAX_LISTED_ITEMS, quote_value
from clearwood.export.paths import Condition, DecisionPath
from clearwood.export.readable import ConditionFormatter
from clearwood.learners.stream.drift_events import DriftEvent
from clearwood.learners.stream.model import StreamModel
from clearwood.tree.leaf_models import count_naive_bayes_leaves


def export_model(model: StreamModel, format_name: str, **options: Any) -> Any:
    snapshot = model.snapshot.model
    leaf_models = model.leaf_models
    if format_name not in ("sql", "onnx", "pmml"):
        return batch_export.export_model(snapshot, format_name, leaf_models=leaf_models, **options)
    n_bayes_leaves = count_naive_bayes_leaves(leaf_models)
    if n_bayes_leaves:
        raise InputError(
            f"{n_bayes_leaves:,} of this tree's leaves predict by naive Bayes, which the {format_name} "
            "export does not support. Export model.with_majority_leaves() (--majority-leaves), whose "
            "predictions may differ."
        )
    return batch_export.export_model(snapshot, format_name, **options)


def format_structure(model: StreamModel, max_depth: int | None) -> str:
    summary = model.summarize()
    text = batch_export.format_heading(summary) + export_model(model, "text", max_depth=max_depth)
    events = list_drift_events(model)[-MAX_LISTED_ITEMS:]
    if events:
        text += f"\nThe last {len(events)} of {format_count(summary['changes'], 'drift event')}:\n"
    return text + "".join(f"{format_drift_event(event)}\n" for event in events)


def format_training_result(summary: dict[str, Any]) -> str:
    return f"{batch_export.format_size(summary)}, test-then-train accuracy {summary['running_accuracy']:.1%}"


def list_drift_events(model: StreamModel) -> list[dict[str, Any]]:
    """Return the latest subtree replacements, oldest first, under the public keys of `drift_log_`."""
    schema = model.schema
    formatter = ConditionFormatter(model.tree_view, schema)
    names = [*schema.names, None]  # A leaf has column -1.
    return [
        {
            "row": event.row,
            "cause": event.cause,
            "where": _format_path(event, formatter, model.online_tree.schema.origins),
            "old_column": names[event.old_column],
            "new_column": names[event.new_column],
            "old_leaves": event.n_old_leaves,
            "new_leaves": event.n_new_leaves,
            "usual_error": event.baseline_error,
            "recent_error": event.recent_error,
        }
        for event in model.online_tree.grower.history.drift_events
    ]


def _format_path(event: DriftEvent, formatter: ConditionFormatter, origins: Mapping[int, int]) -> str:
    """Return the conditions that lead to the subtree of `event`. `origins` has each column's offset."""
    if not event.depth:
        return "the whole tree"
    path: DecisionPath = {}
    for column_index, threshold_or_codes, missing_left, goes_left in event.path:
        column = formatter.schema.columns[column_index]
        is_integer_column = column_index in origins or column.time_unit
        if (
            is_integer_column
            and not isinstance(threshold_or_codes, list)
            and math.isfinite(threshold_or_codes)
        ):
            threshold_or_codes = math.floor(threshold_or_codes) + origins.get(column_index, 0)
        condition = path.get(column_index) or Condition(column)
        path[column_index] = condition.intersect_split(threshold_or_codes, missing_left, goes_left)
    # An event concerns training rows, which have no unseen values.
    text = formatter.format_path(path, shows_marks=False)
    return f"{text} and ..." if event.depth > len(event.path) else text


def format_drift_event(event: Mapping[str, Any]) -> str:
    """Return a sentence for one element of `list_drift_events`."""
    if event["cause"] == "drift":
        cause = f"the error rate rose from {event['usual_error']:.0%} to {event['recent_error']:.0%}"
    else:
        cause = "another column had a higher gain"
    old_subtree = _format_subtree(event["old_column"], event["old_leaves"])
    new_subtree = _format_subtree(event["new_column"], event["new_leaves"])
    return f"Row {event['row']:,}, {event['where']}: {cause}, so {new_subtree} replaced {old_subtree}."


def _format_subtree(column_name: str | None, n_leaves: int) -> str:
    if column_name is None:
        return "a leaf"
    return f"{format_count(n_leaves, 'leaf', 'leaves')} under {quote_value(column_name)}"
