"""A stream tree in a model file. Kernels check no index, so the loaded arrays are validated."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from clearwood.data.category_encoder import CategoryEncoder
from clearwood.data.id_detection import IdTracker
from clearwood.data.incremental import IncrementalSchema
from clearwood.learners.stream.control import make_control
from clearwood.learners.stream.drift_events import CurvePoint, DriftEvent, LoggedSplit, StreamHistory
from clearwood.learners.stream.grower import OnlineGrower
from clearwood.learners.stream.histogram_pool import HistogramPool
from clearwood.learners.stream.index_stack import list_indices, make_index_stack
from clearwood.learners.stream.model import StreamModel
from clearwood.learners.stream.node_pool import NodePool
from clearwood.learners.stream.online_tree import OnlineTree, split_budget
from clearwood.learners.stream.params import StreamParams
from clearwood.learners.stream.state import COLUMN_LAYOUT_DTYPE, NODE_DTYPE
from clearwood.learners.stream.validation import is_valid_tree
from clearwood.learners.stream.weights import RunningWeightScaler
from clearwood.serialization.container import Arrays, Header
from clearwood.serialization.schema import (
    deserialize_column,
    deserialize_roles,
    serialize_column,
    serialize_role_patterns,
)
from clearwood.tree.costs import Costs, find_positive_class_index
from clearwood.utils.arrays import Array

_CHECKPOINT_PREFIX = "checkpoint_"
# From a key in the file to a field of a structured dtype.
_NODE_FIELDS = {
    "node_threshold": "threshold",
    "node_mask": "subset_mask",
    "node_left": "left",
    "node_column": "column",
    "node_subset_start": "subset_start",
    "node_subset_end": "subset_end",
    "node_missing_left": "missing_left",
    "node_on_category": "is_categorical",
    "node_in_use": "in_use",
    "node_forecaster": "leaf_predictor",
    "node_parent": "parent",
    "node_rival": "alternate",
    "node_block_rows": "block_rows",
    "node_block_errors": "block_errors",
    "node_slot": "histogram_index",
    "node_depth": "depth",
    "node_next_check": "next_split_attempt",
    "node_since": "start_row",
    "node_last_row": "last_row",
    "node_n_blocks": "n_blocks",
    "node_usual_error": "baseline_error",
    "node_recent_error": "recent_error",
    "node_error_variance": "error_variance",
    "node_surprise": "cusum",
    "node_lead": "log_likelihood_ratio",
    "node_rows_left": "remaining_rows",
    "node_losses": "predictor_losses",
}
_COLUMN_FIELDS = {
    "column_start": "start",
    "column_width": "capacity",
    "column_is_category": "is_categorical",
    "column_reach": "max_value",
}
_CONTROL_FIELDS = {
    "n_rows": "n_rows",
    "n_right": "n_correct",
    "next_upkeep": "next_maintenance_row",
    "may_grow": "can_grow",
    "n_leaves": "n_leaves",
}


def serialize_model(model: StreamModel) -> tuple[Header, Arrays]:
    online_tree = model.online_tree
    schema = online_tree.schema
    weight_scaler = online_tree.weight_scaler
    grower_header, arrays = _serialize_grower(online_tree.grower)
    header = {
        "budget": online_tree.budget,
        "columns": [
            serialize_column(column) for column in [*schema.columns, online_tree.class_encoder.column]
        ],
        "origins": [schema.origins.get(index, 0) for index in range(len(schema.columns))],
        "roles": [sorted(schema.roles.categorical), schema.roles.ordinal, sorted(schema.roles.ignore)],
        "role_patterns": serialize_role_patterns(schema.roles),
        "overflowing": sorted(schema.overflowing_columns),
        "id_trackers": [_serialize_id_tracker(*item) for item in schema.id_trackers.items()],
        "weights": {
            "total": weight_scaler.total,
            "count": weight_scaler.count,
            "are_relative": weight_scaler.is_relative,
        },
        "turned_away": online_tree.n_dropped_class_rows,
        "non_feature_names": sorted(online_tree.non_feature_names),
        "named": model.has_feature_names,
        "file_names": model.source_names,
        **grower_header,
    }
    if model.checkpoint:
        header["checkpoint"], checkpoint_arrays = model.checkpoint
        arrays |= {_CHECKPOINT_PREFIX + key: array for key, array in checkpoint_arrays.items()}
    return header, arrays


def deserialize_model(header: Header, arrays: Arrays, parameters: dict[str, Any]) -> StreamModel:
    params = StreamParams.from_mapping(parameters)
    schema_budget, grower_budget = split_budget(header["budget"])
    weights = header["weights"]
    online_tree = OnlineTree(
        params=params,
        budget=header["budget"],
        schema=_deserialize_schema(header, schema_budget),
        grower=_deserialize_grower(header, arrays, params, grower_budget),
        class_encoder=CategoryEncoder(deserialize_column(header["columns"][-1]), is_target=True),
        weight_scaler=RunningWeightScaler(weights["total"], weights["count"], weights["are_relative"]),
        n_dropped_class_rows=header["turned_away"],
        non_feature_names=header.get("non_feature_names", []),
    )
    if not is_valid_tree(online_tree):
        raise ValueError("The arrays are not a valid stream tree.")
    online_tree.sync_column_types()
    positive_index = find_positive_class_index(online_tree.target, params.pos_label)
    online_tree.grower.set_costs(replace(online_tree.grower.costs, positive_class_index=positive_index))
    return StreamModel(
        online_tree,
        parameters,
        has_feature_names=header["named"],
        provenance=dict(header["provenance"]),
        source_names=header["file_names"],
        checkpoint=_extract_checkpoint(header, arrays),
    )


def _extract_checkpoint(header: Header, arrays: Arrays) -> tuple[Header, Arrays] | None:
    if "checkpoint" not in header:
        return None
    keys = [key for key in arrays if key.startswith(_CHECKPOINT_PREFIX)]
    return header["checkpoint"], {key.removeprefix(_CHECKPOINT_PREFIX): arrays[key] for key in keys}


def _deserialize_schema(header: Header, budget: int) -> IncrementalSchema:
    roles = deserialize_roles(header["roles"], header["role_patterns"])
    schema = IncrementalSchema(roles, budget, tracks_ids=True)
    schema.load_columns(list(map(deserialize_column, header["columns"][:-1])), header["origins"])
    schema.overflowing_columns = set(header["overflowing"])
    schema.id_trackers = dict(map(_deserialize_id_tracker, header.get("id_trackers", [])))
    return schema


def _serialize_id_tracker(index: int, tracker: IdTracker) -> Header:
    return {
        "column": index,
        "counts": list(tracker.counts.items()),
        "n_values": tracker.n_values,
        "text_length": tracker.text_length,
        "is_id": tracker.is_id,
        "previous_key": tracker.previous_key,
    }


def _deserialize_id_tracker(stored: Header) -> tuple[int, IdTracker]:
    counts = Counter(dict(stored["counts"]))
    n_values = stored.get("n_values", counts.total())
    tracker = IdTracker(counts, n_values, stored["text_length"], stored["is_id"], stored.get("previous_key"))
    return stored["column"], tracker


def _serialize_grower(grower: OnlineGrower) -> tuple[Header, Arrays]:
    nodes = grower.nodes
    histograms = grower.histograms
    history = grower.history
    header = {
        "changes": [_serialize_drift_event(event) for event in history.drift_events],
        "curve": history.curve,
        "codes": [grower.control["n_codes"].item(), grower.control["n_codes_in_use"].item()],
        "n_changes": history.n_drift_events,
        "curve_step": history.curve_interval,
        "non_null_columns": sorted(grower.non_null_columns),
        "is_short": bool(grower.control["has_inactive_leaves"].item()),
        **{key: int(grower.control[field][0]) for key, field in _CONTROL_FIELDS.items()},
    }
    arrays = {
        **{key: nodes.records[field] for key, field in _NODE_FIELDS.items()},
        **{key: histograms.column_layout[field] for key, field in _COLUMN_FIELDS.items()},
        "counts": nodes.counts,
        "subset_codes": nodes.subset_codes,
        "free_nodes": np.array(list_indices(nodes.free_pairs), np.int64),
        "free_slots": np.array(list_indices(histograms.free_indices), np.int64),
        "keys": histograms.bin_keys,
        "tables": histograms.bin_counts,
        "totals": grower.class_totals,
        "class_weights": grower.class_weights,
        "mistake_costs": np.zeros((0, 0)) if grower.costs.matrix is None else grower.costs.matrix,
    }
    return header, arrays


def _deserialize_grower(header: Header, arrays: Arrays, params: StreamParams, budget: int) -> OnlineGrower:
    def read_floats(key: str) -> Array:
        return np.ascontiguousarray(arrays[key], np.float64)

    control = make_control(params)
    for key, field in _CONTROL_FIELDS.items():
        control[field] = header[key]
    control["n_codes"], control["n_codes_in_use"] = header["codes"]
    control["has_inactive_leaves"] = header["is_short"]
    # Format 1 lacks these arrays. With the defaults, no leaf is idle and errors count as independent.
    n_nodes = len(arrays["node_left"])
    defaults = {"node_last_row": np.full(n_nodes, header["n_rows"]), "node_error_variance": np.zeros(n_nodes)}
    records = _read_records({**defaults, **arrays}, _NODE_FIELDS, NODE_DTYPE)
    class_weights = read_floats("class_weights")
    cost_matrix = read_floats("mistake_costs")
    threshold = params.threshold if len(class_weights) == 2 else None
    column_layout = _read_records(arrays, _COLUMN_FIELDS, COLUMN_LAYOUT_DTYPE)
    return OnlineGrower(
        control=control,
        nodes=NodePool(
            records=records,
            counts=read_floats("counts"),
            subset_codes=np.ascontiguousarray(arrays["subset_codes"], np.int32),
            free_pairs=make_index_stack(arrays["free_nodes"].tolist(), len(records) // 2),
        ),
        histograms=HistogramPool(
            column_layout=column_layout,
            bin_keys=read_floats("keys"),
            bin_counts=read_floats("tables"),
            free_indices=arrays["free_slots"].tolist(),
        ),
        class_totals=read_floats("totals"),
        has_missing=~np.isin(np.arange(len(column_layout)), header.get("non_null_columns", [])),
        costs=Costs(class_weights, cost_matrix if len(cost_matrix) else None, threshold),
        history=StreamHistory(
            drift_events=map(_deserialize_drift_event, header["changes"]),
            n_drift_events=header["n_changes"],
            curve=map(CurvePoint._make, header["curve"]),
            curve_interval=header["curve_step"],
        ),
        budget=budget,
    )


def _serialize_drift_event(event: DriftEvent) -> Header:
    return {
        "row": event.row,
        "cause": event.cause,
        "path": event.path,
        "depth": event.depth,
        "old_column": event.old_column,
        "new_column": event.new_column,
        "old_leaves": event.n_old_leaves,
        "new_leaves": event.n_new_leaves,
        "usual_error": event.baseline_error,
        "recent_error": event.recent_error,
    }


def _deserialize_drift_event(stored: Header) -> DriftEvent:
    return DriftEvent(
        row=stored["row"],
        cause=stored["cause"],
        path=list(map(LoggedSplit._make, stored["path"])),
        depth=stored["depth"],
        old_column=stored["old_column"],
        new_column=stored["new_column"],
        n_old_leaves=stored["old_leaves"],
        n_new_leaves=stored["new_leaves"],
        baseline_error=stored["usual_error"],
        recent_error=stored["recent_error"],
    )


def _read_records(arrays: Arrays, field_by_key: dict[str, str], dtype: np.dtype[Any]) -> Array:
    """Combine the array of each key of `field_by_key` into one array of the structured `dtype`."""
    first_key = next(iter(field_by_key))
    records = np.zeros(len(arrays[first_key]), dtype)
    for key, field in field_by_key.items():
        records[field] = arrays[key]
    return records
