"""The page of `clearwood drift`: each distribution in training beside that of the new rows."""

from dataclasses import dataclass
from typing import NamedTuple

from clearwood.evaluation.monitoring.column_drift import ColumnDrift
from clearwood.evaluation.monitoring.drift_result import Drift, LeafDrift
from clearwood.evaluation.monitoring.stability import MAJOR_PSI, MODERATE_PSI, DistributionShift
from clearwood.evaluation.tables import format_class, format_metric, format_rate, format_weight
from clearwood.exceptions import format_count, truncate_text
from clearwood.export.formatting import format_row_count, quote_value
from clearwood.report.page import ReportSection, SummaryCard, render_page
from clearwood.utils.files import atomic_write
from clearwood.utils.stores.paths import PathOrUri

_MAX_TABLE_COLUMNS = 200
_MAX_CHARTS = 24
_MAX_BINS = 14
_MAX_LEAVES = 10
_MAX_LABEL_LENGTH = 300


class BarPair(NamedTuple):
    label: str
    training_rate: float
    rate: float


@dataclass(frozen=True)
class PairedBarChart:
    title: str
    pairs: list[BarPair]
    shift: DistributionShift | None = None
    caption: str = ""

    def to_length_percent(self, rate: float) -> float:
        """Return the length of a bar relative to the longest."""
        return round(100 * rate / max(max(pair.training_rate, pair.rate) for pair in self.pairs), 1)


def write_drift_page(drift: Drift, path: PathOrUri, file_name: str | None = None) -> None:
    """`file_name` names the source of the measured rows."""
    rows_text = format_row_count(drift.rows) + (f" of {file_name}" if file_name else "")
    html = render_page(
        title=f"Drift report: {quote_value(drift.target_name)}",
        subtitle=f"{rows_text}, compared with {drift.training_rows:,.0f} in training.",
        notes=None,
        cards=_make_cards(drift),
        sections=_build_sections(drift),
    )
    with atomic_write(path) as stream:
        stream.write(html.encode(errors="replace"))


def _make_cards(drift: Drift) -> list[SummaryCard]:
    cards = []
    if drift.leaf_drift:
        shift = drift.leaf_drift.shift
        cards.append(SummaryCard("PSI of the leaves", format_metric(shift.psi), shift.rating))
    if measured := [(item.column.name, item.shift) for item in drift.column_drifts if item.shift]:
        name, shift = measured[0]
        cards.append(SummaryCard("Highest PSI of a column", format_metric(shift.psi), format_class(name)))
        n_shifted = sum(shift.rating in ("moderate", "major") for _, shift in measured)
        cards.append(
            SummaryCard("Columns that shifted", f"{n_shifted:,}", f"of {len(measured):,} that the model uses")
        )
    if unseen_rates := [
        (item.unseen_rate, item.column.name) for item in drift.column_drifts if item.unseen_rate
    ]:
        rate, name = max(unseen_rates)
        cards.append(SummaryCard("Highest rate of unseen values", format_rate(rate), format_class(name)))
    return [*cards, SummaryCard("Rows", format_weight(drift.rows), f"{drift.training_rows:,.0f} in training")]


def _build_sections(drift: Drift) -> list[ReportSection]:
    shifts = drift.list_shifts()[:_MAX_CHARTS]
    sections = [
        _make_section(
            "Summary",
            "render_summary",
            shifts=shifts,
            max_psi=max(drift.max_psi or 0, 1.2 * MAJOR_PSI),
            limits=(MODERATE_PSI, MAJOR_PSI),
            table=drift.make_summary_table(_MAX_TABLE_COLUMNS),
        )
    ]
    if charts := [
        _make_column_chart(item, item.shift) for item in drift.column_drifts[:_MAX_CHARTS] if item.shift
    ]:
        text = "The fraction of the rows in each bin, highest PSI first. A range includes its upper end."
        if len(drift.column_drifts) > _MAX_CHARTS:
            text += f" These are {_MAX_CHARTS} of {len(drift.column_drifts):,} columns."
        sections.append(_make_section("Columns", "render_charts", text=text, charts=charts, layout="columns"))
    if drift.leaf_drift:
        charts = [_make_leaf_chart(drift.leaf_drift)]
        if predictions := drift.list_predictions():
            charts.insert(0, PairedBarChart("Predicted class", [BarPair(*item) for item in predictions]))
        text = "The fraction of the rows that get each prediction, and that reach each leaf."
        sections.append(
            _make_section("Predictions", "render_charts", text=text, charts=charts, layout="stack")
        )
    return sections


def _make_section(title: str, macro: str, **arguments: object) -> ReportSection:
    return ReportSection(title, macro, arguments, "drift.html.jinja", ["drift.css"])


def _make_pair(label: str, shift: DistributionShift, index: int) -> BarPair:
    return BarPair(
        truncate_text(label, _MAX_LABEL_LENGTH), float(shift.training_rates[index]), float(shift.rates[index])
    )


def _make_column_chart(column_drift: ColumnDrift, shift: DistributionShift) -> PairedBarChart:
    bins = column_drift.list_bins()
    labels = dict(bins)
    selected = [index for index in shift.rank_bins() if index in labels][:_MAX_BINS]
    pairs = [_make_pair(label, shift, index) for index, label in bins if index in selected]
    caption = f"The {len(pairs)} of {len(bins)} bins that shifted most." if len(pairs) < len(bins) else ""
    return PairedBarChart(format_class(column_drift.column.name), pairs, shift, caption)


def _make_leaf_chart(leaf_drift: LeafDrift) -> PairedBarChart:
    pairs = []
    for index in leaf_drift.shift.rank_bins()[:_MAX_LEAVES]:
        prediction = format_class(leaf_drift.get_prediction(index))
        label = f"Leaf {leaf_drift.leaves[index]} ({prediction}): {leaf_drift.format_condition(index)}"
        pairs.append(_make_pair(label, leaf_drift.shift, index))
    n_leaves = format_count(len(leaf_drift.leaves), "leaf", "leaves")
    caption = (
        f"The {len(pairs)} of {n_leaves} that shifted most." if len(pairs) < len(leaf_drift.leaves) else ""
    )
    return PairedBarChart("Leaves", pairs, leaf_drift.shift, caption)
