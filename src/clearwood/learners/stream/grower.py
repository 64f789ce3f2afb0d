"""Growing a stream tree: running the row loop, and the work for which it returns to Python.

Nothing here depends on how the rows are batched.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from clearwood.learners.stream import state as kernel_state
from clearwood.learners.stream.allocation import activate_leaf, allocate_pair, free_histogram
from clearwood.learners.stream.budget import (
    CLASS_BUDGET_FRACTION,
    compute_histogram_bytes,
    compute_max_histograms,
    estimate_node_bytes,
)
from clearwood.learners.stream.control import make_control, write_params
from clearwood.learners.stream.drift_events import CurvePoint, DriftEvent, StreamHistory, list_path_splits
from clearwood.learners.stream.events import count_required_capacity
from clearwood.learners.stream.histogram_pool import (
    HistogramPool,
    count_entries,
    make_histogram_pool,
    widen_layout,
)
from clearwood.learners.stream.node_pool import NodePool
from clearwood.learners.stream.params import StreamParams
from clearwood.learners.stream.row_loop import process_rows
from clearwood.learners.stream.state import OnlineTreeState, RowBlock, RowWorkspace
from clearwood.tree.costs import Costs
from clearwood.utils.arrays import Array
from clearwood.utils.jit import get_unchecked_entry_point
from clearwood.utils.jit_binding import bind_kernel

_MAX_BUDGET = 2**62  # fits an int64
# Indices in an int64 memoryview of the control record, which is faster to read than a NumPy field.
_N_ROWS, _NEXT_MAINTENANCE_ROW, _EVENT, _EVENT_NODE = map(
    list(kernel_state.CONTROL_DTYPE.names or ()).index,
    ("n_rows", "next_maintenance_row", "event", "event_node"),
)


class OnlineGrower:
    """A tree over encoded values and class indices, within `budget` bytes. See `make_grower`."""

    def __init__(
        self,
        *,
        control: Array,
        nodes: NodePool,
        histograms: HistogramPool,
        class_totals: Array,
        has_missing: Array,
        costs: Costs,
        history: StreamHistory,
        budget: int,
    ) -> None:
        self.control = control
        self.nodes = nodes
        self.histograms = histograms
        self.class_totals = class_totals
        self.has_missing = has_missing
        self.history = history
        self.set_budget(budget)
        self._bound_kernel: Any = None  # the row loop's entry point with its arguments, or None if stale
        # For `process_row`. It holds the addresses of arrays, so it expires with its `_bound_kernel`.
        self._row_binding: Any = None
        self.set_costs(costs)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_bound_kernel": None, "_row_binding": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copy any read-only memory maps from joblib, which the kernels cannot take."""
        vars(self).update(state)
        for owner in (self, self.nodes, self.histograms):
            for name, value in vars(owner).items():
                if isinstance(value, np.ndarray) and not value.flags.writeable:
                    setattr(owner, name, np.array(value))

    @property
    def n_classes(self) -> int:
        return len(self.class_totals) - 1

    @property
    def n_rows(self) -> int:
        return self.control["n_rows"].item()

    @property
    def n_correct(self) -> int:
        return self.control["n_correct"].item()

    @property
    def n_leaves(self) -> int:
        return self.control["n_leaves"].item()

    @property
    def non_null_columns(self) -> frozenset[int]:
        """The indices of the columns that had a value in every learned row."""
        return frozenset(np.flatnonzero(~self.has_missing).tolist())

    @property
    def histogram_bytes(self) -> int:
        """The size of one histogram."""
        return compute_histogram_bytes(self.histograms.bin_counts.shape[1], self.n_classes)

    @property
    def state(self) -> OnlineTreeState:
        return OnlineTreeState(
            self.control,
            self.nodes.records,
            self.nodes.counts,
            self.nodes.subset_codes,
            self.nodes.free_pairs,
            self.histograms.free_indices,
            self.histograms.column_layout,
            self.histograms.bin_keys,
            self.histograms.bin_counts,
            self.class_totals,
            self.class_weights,
            self.cost_matrix,
            self.has_missing,
        )

    def make_workspace(self) -> RowWorkspace:
        return kernel_state.make_row_workspace(len(self.histograms.column_layout), self.n_classes)

    def set_budget(self, budget: int) -> None:
        self.control["budget"] = min(budget, _MAX_BUDGET)

    def set_params(self, params: StreamParams) -> None:
        write_params(self.control, params)
        self._bound_kernel = None
        control = self.control[0]
        predictors = self.nodes.records["leaf_predictor"]
        predictors.clip(
            control["first_predictor"], control["last_predictor"], out=predictors, casting="unsafe"
        )

    def set_column_types(self, is_categorical: Array) -> None:
        self.histograms.set_column_types(is_categorical)
        # A new column was missing in all the rows that were learned before it.
        n_new_columns = len(is_categorical) - len(self.has_missing)
        self.has_missing = np.append(self.has_missing, np.full(n_new_columns, self.class_totals[-1] > 0))
        self._bound_kernel = None

    def set_costs(self, costs: Costs) -> None:
        weights = costs.class_weights
        matrix = costs.matrix
        if matrix is None and (weights != 1).any():
            matrix = weights[:, None] * (1 - np.eye(len(weights)))
        self.costs = costs
        self.class_weights = weights
        self.cost_matrix = np.zeros((0, 0)) if matrix is None else matrix
        self.control["decision_threshold"] = np.nan if costs.threshold is None else costs.threshold
        self.control["positive_class"] = costs.positive_class_index
        self._bound_kernel = None

    def can_fit_classes(self, n_classes: int) -> bool:
        n_bytes = estimate_node_bytes(self.state, n_classes, 0) + 8 * n_classes**2
        return n_classes <= 2 or n_bytes <= CLASS_BUDGET_FRACTION * self.control["budget"].item()

    def expand_classes(self, new_class_indices: Array, n_classes: int) -> None:
        """Move each class to `new_class_indices` among `n_classes`. The caller must set the costs again."""
        count_indices = np.append(new_class_indices, n_classes)
        self._shrink_histogram_pool(self.histograms.bin_keys.shape[1], n_classes)
        self.histograms.expand_classes(count_indices)
        class_totals = np.zeros(n_classes + 1)
        class_totals[count_indices] = self.class_totals
        self.class_totals = class_totals
        node_counts = np.zeros((len(self.nodes.counts), 2, n_classes + 1))
        node_counts[:, :, count_indices] = self.nodes.counts
        self.nodes.counts = node_counts
        self.set_costs(Costs(np.ones(n_classes)))

    def process_rows(self, rows: RowBlock, start: int, stop: int, on_maintenance: Callable[[], None]) -> None:
        """Predict each of `rows` from `start` to `stop`, and then learn it if it has a label."""
        self._row_binding = None
        while True:
            if self._bound_kernel is None:
                state = self.state
                workspace = self.make_workspace()
                entry_point = get_unchecked_entry_point(process_rows, state, workspace, rows, 0, 0)
                self._bound_kernel = entry_point, state, workspace, self.control.view(np.int64).data
            entry_point, state, workspace, control = self._bound_kernel
            start = entry_point(state, workspace, rows, start, stop)
            if event := control[_EVENT]:
                control[_EVENT] = self._handle_event(event, control[_EVENT_NODE], workspace)
                self._bound_kernel = entry_point, self.state, workspace, control
            elif control[_N_ROWS] >= control[_NEXT_MAINTENANCE_ROW]:
                self._run_maintenance()
                on_maintenance()
                self._bound_kernel = None
            else:
                return

    def process_row(self, row: RowBlock, on_maintenance: Callable[[], None]) -> None:
        """As `process_rows` on a block of one `row`, but faster when each call reuses that block."""
        start = 0
        if self._row_binding:
            bound_kernel, bound_row, call_kernel, control = self._row_binding
            if bound_kernel is self._bound_kernel and bound_row is row:
                start = call_kernel()
                if not control[_EVENT] and control[_N_ROWS] < control[_NEXT_MAINTENANCE_ROW]:
                    return
        self.process_rows(row, start, 1, on_maintenance)
        _, state, workspace, control = self._bound_kernel
        call_kernel = bind_kernel(process_rows, state, workspace, row, 0, 1)
        self._row_binding = self._bound_kernel, row, call_kernel, control

    def _handle_event(self, event: int, node: int, workspace: RowWorkspace) -> int:
        """Do the part of `event` that needs Python, and return the event that is left for the row loop."""
        if event == kernel_state.WIDEN_HISTOGRAMS:
            layout = widen_layout(self.histograms.column_layout, workspace.values)
            self._shrink_histogram_pool(count_entries(layout), self.n_classes)
            self.histograms.change_layout(layout)
            return kernel_state.NO_EVENT
        if event == kernel_state.REPLACE_SPLIT:
            self._log_replaced_split(node)
            return kernel_state.SPLIT_NODE
        if event == kernel_state.REPLACE_SUBTREE:
            self._swap_with_alternate(node)
            return kernel_state.DISCARD_ALTERNATE
        self.reserve(*count_required_capacity(self.state))
        return event

    def reserve(self, n_pairs: int, n_histograms: int, n_codes: int) -> None:
        """Grow the pools until `n_pairs`, `n_codes` and, within the budget, `n_histograms` are free."""
        self.nodes.reserve_pairs(n_pairs)
        self.histograms.reserve(n_histograms, self._compute_max_histograms())
        if self.control["n_codes"].item() + n_codes > len(self.nodes.subset_codes):
            self.control["n_codes"] = self.nodes.compact_subset_codes(n_codes)
        self._bound_kernel = None

    def activate_leaves(self, leaves: list[int]) -> None:
        """Give each of `leaves` an empty histogram, while the budget allows one."""
        max_histograms = self._compute_max_histograms()
        self.histograms.reserve(len(leaves), max_histograms)
        self._bound_kernel = None
        state = self.state
        for leaf in leaves:
            activate_leaf(state, leaf, max_histograms)

    def _log_replaced_split(self, node: int) -> None:
        """Log the pending split of the internal `node`, and count that node as one leaf until it is made."""
        if self.nodes.find_path(node)[0] == 0:
            control = self.control[0]
            event = self._log_replacement(
                node, "better split", node, int(control["event_column"]), int(control["event_branches"])
            )
            control["n_leaves"] -= event.n_old_leaves - 1

    def _swap_with_alternate(self, node: int) -> None:
        """Put the alternate tree of `node` in its place, and make the old subtree the alternate."""
        records = self.nodes.records
        alternate = int(records["alternate"][node])
        event = self._log_replacement(
            node, "drift", alternate, int(records["column"][alternate]), self.nodes.count_leaves(alternate)
        )
        self.control["n_leaves"] += event.n_new_leaves - event.n_old_leaves
        pair = [node, alternate]
        links = records["parent"][pair], records["alternate"][pair]
        records[pair] = records[pair[::-1]]
        self.nodes.counts[pair] = self.nodes.counts[pair[::-1]]
        records["parent"][pair], records["alternate"][pair] = links
        for root in pair:
            if (left_child := records["left"][root]) >= 0:
                records["parent"][left_child : left_child + 2] = root

    def _log_replacement(
        self, node: int, cause: str, new_root: int, new_column: int, n_new_leaves: int
    ) -> DriftEvent:
        """Log that `new_root` is about to replace the subtree at `node`."""
        path = self.nodes.find_path(node)
        records = self.nodes.records
        event = DriftEvent(
            row=self.n_rows,
            cause=cause,
            path=list_path_splits(self.nodes, path),
            depth=len(path) - 1,
            old_column=int(records["column"][node]),
            new_column=new_column,
            n_old_leaves=self.nodes.count_leaves(node),
            n_new_leaves=n_new_leaves,
            baseline_error=float(records["baseline_error"][new_root]),
            recent_error=float(records["recent_error"][new_root]),
        )
        self.history.add_drift_event(event)
        return event

    def _run_maintenance(self) -> None:
        """Enforce the memory budget, extend the learning curve, and schedule the next run."""
        max_histograms = self._compute_max_histograms()
        if self.control["has_inactive_leaves"].item() or self.histograms.capacity > max_histograms:
            self._reassign_histograms(max_histograms, reactivate=True)
        interval = min(max(self.n_rows // 16, 500), max(20_000, 4 * self.nodes.n_in_use))
        self.control["next_maintenance_row"] = self.n_rows + interval
        self.history.add_curve_point(CurvePoint(self.n_rows, self.n_correct, self.n_leaves))

    def _compute_max_histograms(self) -> int:
        return compute_max_histograms(self.state, self.histograms.bin_keys.shape[1], self.n_classes)

    def _shrink_histogram_pool(self, n_entries: int, n_classes: int) -> None:
        """Release the histograms that would exceed the budget at the size of `n_entries` and `n_classes`."""
        max_histograms = compute_max_histograms(self.state, n_entries, n_classes)
        if self.histograms.capacity > max_histograms:
            self._reassign_histograms(max_histograms, reactivate=False)

    def _reassign_histograms(self, max_histograms: int, *, reactivate: bool) -> None:
        """Keep the histograms of the highest-priority nodes. With `reactivate`, inactive leaves compete."""
        histogram_indices = self.nodes.records["histogram_index"]
        ranked_nodes = self.nodes.rank_by_priority(self.n_rows, include_inactive=reactivate)
        selected_nodes = ranked_nodes[:max_histograms]
        other_nodes = ranked_nodes[max_histograms:]
        for node in other_nodes[histogram_indices[other_nodes] >= 0].tolist():
            free_histogram(self.histograms.free_indices, self.nodes.records[node])
        if self.histograms.capacity > max_histograms:
            histogram_indices[:] = self.histograms.compact()[histogram_indices]
        if reactivate or len(other_nodes):
            self.control["has_inactive_leaves"] = len(other_nodes) > 0
        self.activate_leaves(selected_nodes[histogram_indices[selected_nodes] < 0].tolist())


def make_grower(params: StreamParams, budget: int) -> OnlineGrower:
    """Return a tree of one leaf, with no columns or classes yet."""
    grower = OnlineGrower(
        control=make_control(params),
        nodes=NodePool(),
        histograms=make_histogram_pool(),
        class_totals=np.zeros(1),
        has_missing=np.zeros(0, np.bool_),
        costs=Costs(np.ones(0)),
        history=StreamHistory(),
        budget=budget,
    )
    grower.nodes.reserve_pairs(1)
    grower.activate_leaves([allocate_pair(grower.state)])
    grower.histograms.bin_keys[:] = 0  # The key of the totals is never read, but model files store it.
    return grower
