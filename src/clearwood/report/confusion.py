"""The confusion matrix as a heat map."""

from dataclasses import dataclass

import numpy as np

from clearwood.evaluation.metrics import Metrics
from clearwood.evaluation.tables import format_class, format_weight, select_confusion_classes

_MAX_CLASSES = 30
_MAX_LABEL_LENGTH = 20
# Above this many characters in a row, the column labels are vertical.
_MAX_HORIZONTAL_CHARACTERS = 60
# A cell's padding, in characters.
_CELL_PADDING = 1


@dataclass(frozen=True)
class ConfusionHeatMap:
    labels: list[str]
    # By [true class][predicted class]: the count, and its fraction of the largest error count.
    cells: list[list[tuple[str, float]]]
    has_vertical_header: bool
    # The approximate width of a row, from which the style sheet derives the font size.
    character_count: int
    note: str


def make_confusion_heat_map(metrics: Metrics) -> ConfusionHeatMap:
    class_indices, note = select_confusion_classes(metrics, _MAX_CLASSES)
    labels = [format_class(metrics.classes[index], _MAX_LABEL_LENGTH) for index in class_indices]
    counts = metrics.confusion[np.ix_(class_indices, class_indices)]
    errors = counts * (1 - np.eye(len(counts)))
    shades = (errors / (errors.max() or 1)).round(2).tolist()
    texts = [list(map(format_weight, row)) for row in counts.tolist()]

    count_widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    label_widths = list(map(len, labels))
    column_widths = list(map(max, count_widths, label_widths, strict=True))
    has_vertical_header = sum(column_widths) > _MAX_HORIZONTAL_CHARACTERS and max(label_widths) > 2
    if has_vertical_header:
        column_widths = [max(width, 2) for width in count_widths]
    return ConfusionHeatMap(
        labels=labels,
        cells=[list(zip(*row, strict=True)) for row in zip(texts, shades, strict=True)],
        has_vertical_header=has_vertical_header,
        character_count=sum(width + _CELL_PADDING for width in [max(label_widths), *column_widths]),
        note=note,
    )
