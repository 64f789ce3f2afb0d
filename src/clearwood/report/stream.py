"""The report's sections for a stream tree."""

from clearwood.evaluation.results import Evaluation
from clearwood.evaluation.tables import ResultTable, format_rate
from clearwood.exceptions import format_count
from clearwood.export.graphs import get_class_color
from clearwood.export.stream import format_drift_event, list_drift_events
from clearwood.learners.stream.model import StreamModel
from clearwood.report import tree
from clearwood.report.charts import ChartAxis, ChartSeries, LineChart, format_compact_count
from clearwood.report.page import ReportSection

DESCRIPTION = "A stream tree"


def build_sections(
    model: StreamModel, evaluation: Evaluation | None, include_examples: bool
) -> list[ReportSection]:
    return [_build_history_section(model), *tree.build_sections(model, evaluation, include_examples)]


def _build_history_section(model: StreamModel) -> ReportSection:
    points = [(point["rows"], point["accuracy"]) for point in model.compute_learning_curve()]
    drift_events = list_drift_events(model)
    n_rows = points[-1][0] if points else 1
    min_accuracy = min((accuracy for _, accuracy in points), default=0)
    # The axis starts at a multiple of 10%, and at most at 50%.
    y_axis_start = min(int(10 * min_accuracy) / 10, 0.5)
    learning_curve = LineChart(
        title="Learning curve",
        series=[ChartSeries(name="", color=get_class_color(0), points=points)],
        x_axis=ChartAxis("Training rows", max_value=n_rows, format_tick=format_compact_count),
        y_axis=ChartAxis("Test-then-train accuracy", min_value=y_axis_start),
        caption="A dashed line marks a subtree that was replaced after concept drift.",
        vertical_lines=[event["row"] for event in drift_events],
    )
    summary = model.summarize()
    n_replacements = summary["changes"]
    note = f"{format_count(n_replacements, 'subtree')} replaced"
    note += f"; these are the last {len(drift_events)}." if n_replacements > len(drift_events) else "."
    rows = [[format_drift_event(event)] for event in reversed(drift_events)]
    arguments = {
        "summary": (
            f"The overall accuracy on the stream's {format_count(summary['rows'], 'row')} was "
            f"{format_rate(summary['running_accuracy'])}. Each row was predicted before it was learned."
        ),
        "learning_curve": learning_curve,
        "drift_log": ResultTable(title="Drift log", rows=rows, note=note),
    }
    return ReportSection("Training history", "render_history", arguments)
