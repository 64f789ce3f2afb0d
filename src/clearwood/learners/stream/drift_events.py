"""The history of a stream tree: its drift log and its learning curve."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clearwood.learners.stream.node_pool import NodePool

MAX_DRIFT_EVENTS = 200
MAX_CURVE_POINTS = 400
_MAX_LOGGED_DEPTH = 12


class LoggedSplit(NamedTuple):
    """A split on the path to a replaced subtree. Model files store the fields in this order."""

    column: int
    threshold_or_codes: float | list[int]
    missing_left: bool
    goes_left: bool


class CurvePoint(NamedTuple):
    """Cumulative values at one row of the stream. Model files store the fields in this order."""

    n_rows: int
    n_correct: int
    n_leaves: int


@dataclass(kw_only=True)
class DriftEvent:
    """The replacement of one subtree."""

    row: int
    cause: str  # "drift", or "better split" under EFDT
    path: list[LoggedSplit]  # from the root, truncated to _MAX_LOGGED_DEPTH
    depth: int
    old_column: int  # of the subtree's top split, or -1 for a leaf
    new_column: int
    n_old_leaves: int
    n_new_leaves: int
    baseline_error: float
    recent_error: float


class StreamHistory:
    """The latest drift events and a downsampled learning curve, both of bounded size."""

    def __init__(
        self,
        *,
        drift_events: Iterable[DriftEvent] = (),
        n_drift_events: int = 0,
        curve: Iterable[CurvePoint] = (),
        curve_interval: int = 1,
    ) -> None:
        self.drift_events = deque(drift_events, maxlen=MAX_DRIFT_EVENTS)
        self.n_drift_events = n_drift_events  # including those that the deque has dropped
        self.curve = list(curve)
        self.curve_interval = curve_interval  # the minimum rows between points

    def add_drift_event(self, event: DriftEvent) -> None:
        self.drift_events.append(event)
        self.n_drift_events += 1

    def add_curve_point(self, point: CurvePoint) -> None:
        """Append `point` unless it is too near the last one. Drop every other point of a full curve."""
        if not self.curve or point.n_rows - self.curve[-1].n_rows >= self.curve_interval:
            self.curve.append(point)
        if len(self.curve) > MAX_CURVE_POINTS:
            self.curve = self.curve[::2]
            self.curve_interval = 2 * point.n_rows // MAX_CURVE_POINTS


def list_path_splits(nodes: NodePool, path: list[int]) -> list[LoggedSplit]:
    """Return the first splits along `path`, which lists node indices from the root down."""
    ancestors = np.array(path[:-1][:_MAX_LOGGED_DEPTH], np.int64)
    structure = nodes.to_structure(ancestors)
    records = nodes.records[ancestors]
    return [
        LoggedSplit(
            column=int(structure.column[depth]),
            threshold_or_codes=(
                structure.get_subset(depth)
                if records["is_categorical"][depth]
                else float(structure.threshold[depth])
            ),
            missing_left=bool(structure.missing_left[depth]),
            goes_left=bool(records["left"][depth] == path[depth + 1]),
        )
        for depth in range(len(ancestors))
    ]
