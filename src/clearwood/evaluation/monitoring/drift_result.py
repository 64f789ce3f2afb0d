"""The result of `measure_drift`, with its frames and its text, notebook and JSON forms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from clearwood.data.schema import Schema
from clearwood.data.values import Category
from clearwood.evaluation.monitoring.column_drift import ColumnDrift
from clearwood.evaluation.monitoring.node_paths import PathFormatter
from clearwood.evaluation.monitoring.stability import MAJOR_PSI, MODERATE_PSI, DistributionShift
from clearwood.evaluation.results import ResultDisplayMixin
from clearwood.evaluation.tables import ResultTable, format_class, format_metric, format_rate
from clearwood.exceptions import truncate_text
from clearwood.export.formatting import format_row_count
from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array

PSI_NOTE = (
    f"PSI: population stability index. From {MODERATE_PSI} a shift is moderate, and from {MAJOR_PSI} major.\n"
    "Noise: the PSI that sampling alone exceeds about 1 time in 100."
)
_MAX_COLUMN_ROWS = 30
_MAX_CLASS_ROWS = 10
_MAX_LEAF_ROWS = 5
_MAX_CONDITION_LENGTH = 300
_RATE_FIELDS = {"training_rate": pl.Float64, "rate": pl.Float64, "psi": pl.Float64}


@dataclass(frozen=True)
class LeafDrift:
    tree: Tree
    schema: Schema
    leaves: Array  # int64: the node of each bin of `shift`
    shift: DistributionShift
    predicts_by_leaf: bool

    @cached_property
    def _formatter(self) -> PathFormatter:
        return PathFormatter(self.tree, self.schema)

    def format_condition(self, bin_index: int) -> str:
        return self._formatter.format_path(int(self.leaves[bin_index]))

    def get_prediction(self, bin_index: int) -> Category:
        return self.schema.target.categories[self.tree.predicted_class[self.leaves[bin_index]]]

    def compute_prediction_rates(self) -> dict[Category, tuple[float, float]]:
        if not self.predicts_by_leaf:
            return {}
        classes = self.schema.target.categories
        class_indices = self.tree.predicted_class[self.leaves]
        training_rates = np.bincount(class_indices, self.shift.training_rates, len(classes)).tolist()
        rates = np.bincount(class_indices, self.shift.rates, len(classes)).tolist()
        return dict(zip(classes, zip(training_rates, rates, strict=True), strict=True))


@dataclass(repr=False, eq=False)
class Drift(ResultDisplayMixin):
    """How far a table has drifted from a model's training rows, as `clearwood.measure_drift` returns it.

    It displays as tables in a terminal and in a notebook. Rates are weighted by `sample_weight`. A PSI is
    a population stability index, and its noise level is the PSI that sampling alone exceeds about 1 time
    in 100. A value that the model cannot provide is None.

    Attributes
    ----------
    rows, training_rows : float
        The total weight of the measured rows, and of the training rows.
    leaf_psi, leaf_psi_noise : float or None
        The PSI of the rows' distribution over the leaves, and its noise level. None for a trie.
    max_psi : float or None
        The largest PSI of the leaves and the columns.
    columns : polars.DataFrame
        Each used `column`, by descending `psi`, with its `psi_noise`, `rating`, `missing_rate`,
        `training_missing_rate` and `unseen_rate`.
    bins : polars.DataFrame
        Each `column` and `bin`, with its `training_rate`, its `rate` and its term of the column's `psi`.
    leaves : polars.DataFrame
        Each `leaf`, with its `condition`, `prediction`, `training_rate`, `rate` and term of the `psi`,
        largest first.
    prediction_rates : dict of {class: (float, float)}
        For a batch tree, how often it predicts each class in training and on these rows.

    Examples
    --------
    >>> import clearwood as cw
    >>> tree = cw.TreeClassifier().fit({"age": [20, 60] * 500}, ["no", "yes"] * 500)
    >>> drift = cw.measure_drift(tree, {"age": [20, 60, 60, 60] * 250})
    >>> round(drift.leaf_psi, 3)
    0.275
    >>> drift.bins.select("bin", "training_rate", "rate").rows()
    [('<= 40', 0.5, 0.25), ('> 40', 0.5, 0.75)]
    """

    rows: float
    training_rows: float
    target_name: str
    column_drifts: list[ColumnDrift]
    leaf_drift: LeafDrift | None

    @property
    def leaf_psi(self) -> float | None:
        return self.leaf_drift.shift.psi if self.leaf_drift else None

    @property
    def leaf_psi_noise(self) -> float | None:
        return self.leaf_drift.shift.noise if self.leaf_drift else None

    @property
    def max_psi(self) -> float | None:
        return max((shift.psi for _, shift in self.list_shifts()), default=None)

    @property
    def has_high_noise(self) -> bool:
        return any(shift.rating == "within noise" for _, shift in self.list_shifts())

    @property
    def prediction_rates(self) -> dict[Category, tuple[float, float]]:
        return self.leaf_drift.compute_prediction_rates() if self.leaf_drift else {}

    def list_shifts(self) -> list[tuple[str, DistributionShift]]:
        """Return the shift of the leaves and of each column that has one, with a name for display."""
        shifts = [("(leaves)", self.leaf_drift.shift)] if self.leaf_drift else []
        return shifts + [
            (format_class(item.column.name), item.shift) for item in self.column_drifts if item.shift
        ]

    @cached_property
    def columns(self) -> pl.DataFrame:
        rows = [
            (
                item.column.name,
                *(
                    (item.shift.psi, item.shift.noise, item.shift.rating)
                    if item.shift
                    else (None, None, None)
                ),
                item.missing_rate,
                item.training_missing_rate,
                item.unseen_rate,
            )
            for item in self.column_drifts
        ]
        schema = {"column": pl.String, "psi": pl.Float64, "psi_noise": pl.Float64, "rating": pl.String}
        schema |= dict.fromkeys(["missing_rate", "training_missing_rate", "unseen_rate"], pl.Float64)
        return pl.DataFrame(rows, schema, orient="row")

    @cached_property
    def bins(self) -> pl.DataFrame:
        rows = [
            (item.column.name, label, *_get_rates(item.shift, index))
            for item in self.column_drifts
            if item.shift
            for index, label in item.list_bins()
        ]
        return pl.DataFrame(rows, {"column": pl.String, "bin": pl.String, **_RATE_FIELDS}, orient="row")

    @cached_property
    def leaves(self) -> pl.DataFrame:
        schema = {"leaf": pl.Int64, "condition": pl.String, "prediction": None, **_RATE_FIELDS}
        rows = []
        if item := self.leaf_drift:
            rows = [
                (
                    int(item.leaves[index]),
                    item.format_condition(index),
                    item.get_prediction(index),
                    *_get_rates(item.shift, index),
                )
                for index in item.shift.rank_bins()
            ]
        return pl.DataFrame(rows, schema, orient="row")

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes by name, as built-in Python values. A frame is a list of dicts."""
        names = ("rows", "training_rows", "leaf_psi", "leaf_psi_noise", "max_psi", "prediction_rates")
        frames = {name: getattr(self, name).to_dicts() for name in ("columns", "bins", "leaves")}
        return {name: getattr(self, name) for name in names} | frames

    def _make_tables(self) -> list[ResultTable]:
        tables = [self.make_summary_table(_MAX_COLUMN_ROWS)]
        if self.prediction_rates:
            rows = [[name, *map(format_rate, rates)] for name, *rates in self.list_predictions()]
            tables.append(ResultTable(title="Predictions", header=["Class", "Training", "Now"], rows=rows))
        if self.leaf_drift:
            tables.append(_make_leaf_table(self.leaf_drift))
        return tables

    def list_predictions(self) -> list[tuple[str, float, float]]:
        """Return the classes whose `prediction_rates` changed most, formatted, with both rates."""
        rates = self.prediction_rates
        by_change = sorted(rates, key=lambda label: -abs(rates[label][1] - rates[label][0]))
        selected = set(by_change[:_MAX_CLASS_ROWS])
        return [(format_class(label), *rates[label]) for label in rates if label in selected]

    def make_summary_table(self, max_columns: int) -> ResultTable:
        rows = [["(leaves)", *_format_shift(self.leaf_drift.shift), "-", "-", "-"]] if self.leaf_drift else []
        for item in self.column_drifts[:max_columns]:
            rates = (item.training_missing_rate, item.missing_rate, item.unseen_rate)
            rows.append(
                [format_class(item.column.name), *_format_shift(item.shift), *map(format_rate, rates)]
            )
        notes = [PSI_NOTE]
        if len(self.column_drifts) > max_columns:
            notes.append(
                f"{max_columns} of {len(self.column_drifts):,} columns. The JSON output has all of them."
            )
        if any(item.shift is None for item in self.column_drifts):
            notes.append(
                "A stream tree, or a tree in a format-1 file, stores no distributions of its columns."
            )
        return ResultTable(
            title=f"Drift of {format_row_count(self.rows)} from {self.training_rows:,.0f} in training",
            header=["Column", "Shift", "PSI", "Noise", "Missing in training", "Missing now", "Unseen"],
            rows=rows,
            note="\n".join(notes),
            n_left_aligned=2,
        )


def _get_rates(shift: DistributionShift, index: int) -> tuple[float, float, float]:
    return float(shift.training_rates[index]), float(shift.rates[index]), float(shift.contributions[index])


def _format_shift(shift: DistributionShift | None) -> list[str]:
    return [shift.rating, format_metric(shift.psi), format_metric(shift.noise)] if shift else ["-"] * 3


def _make_leaf_table(leaf_drift: LeafDrift) -> ResultTable:
    rows = []
    for index in leaf_drift.shift.rank_bins()[:_MAX_LEAF_ROWS]:
        training_rate, rate, psi = _get_rates(leaf_drift.shift, index)
        rows.append(
            [
                str(leaf_drift.leaves[index]),
                format_class(leaf_drift.get_prediction(index), 20),
                format_rate(training_rate),
                format_rate(rate),
                format_metric(psi),
                truncate_text(leaf_drift.format_condition(index), _MAX_CONDITION_LENGTH),
            ]
        )
    return ResultTable(
        title="Leaves that shifted most",
        header=["Leaf", "Prediction", "Training", "Now", "PSI", "Condition"],
        rows=rows,
        n_left_aligned=6,
    )
