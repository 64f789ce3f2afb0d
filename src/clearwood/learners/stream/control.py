"""Translating the parameters of a stream tree into the control record that its kernels read."""

import math

import numpy as np

from clearwood.learners.stream.params import StreamParams
from clearwood.learners.stream.state import (
    BAYES_FACTOR,
    CONTROL_DTYPE,
    EFDT,
    N_LEAF_PREDICTORS,
    N_POWERS,
    VFDT,
)
from clearwood.utils.arrays import Array

MAX_DEPTH = 200
_FIRST_MAINTENANCE_ROW = 100
_SPLIT_RULES = {"auto": BAYES_FACTOR, "vfdt": VFDT, "efdt": EFDT}
_MAJORITY_PREDICTOR = 0
_NAIVE_BAYES_PREDICTOR = N_POWERS - 1


def make_control(params: StreamParams) -> Array:
    """Return a CONTROL_DTYPE (1,) array for a tree that has learned no rows."""
    control = np.zeros(1, CONTROL_DTYPE)
    control["next_maintenance_row"] = _FIRST_MAINTENANCE_ROW
    control["n_leaves"] = 1
    write_params(control, params)
    return control


def write_params(control: Array, params: StreamParams) -> None:
    """Store `params` in `control`, with their defaults resolved, and allow the tree to grow."""
    record = control[0]
    is_auto = params.split_rule == "auto"
    record["split_rule"] = _SPLIT_RULES[params.split_rule]
    record["detects_drift"] = params.drift
    record["tau"] = params.tau
    record["can_grow"] = True
    record["max_depth"] = MAX_DEPTH if params.max_depth is None else min(params.max_depth, MAX_DEPTH)
    record["log_delta"] = math.log(params.delta or (1e-3 if is_auto else 1e-7))
    record["grace_period"] = params.grace_period or (32 if is_auto else 200)
    record["first_predictor"], record["last_predictor"] = _select_predictor_range(params)


def _select_predictor_range(params: StreamParams) -> tuple[int, int]:
    leaf_prediction = params.leaf_prediction
    if leaf_prediction == "auto":
        leaf_prediction = "adaptive" if params.split_rule == "auto" else "majority"
    if leaf_prediction == "majority":
        return _MAJORITY_PREDICTOR, _MAJORITY_PREDICTOR
    if leaf_prediction == "naive-bayes":
        return _NAIVE_BAYES_PREDICTOR, _NAIVE_BAYES_PREDICTOR
    # The predictors after naive Bayes use the recent prior, which is updated only with drift=True.
    return _MAJORITY_PREDICTOR, N_LEAF_PREDICTORS - 1 if params.drift else _NAIVE_BAYES_PREDICTOR
