"""Tree diagrams as SVG, or as DOT for Graphviz. Each node's box shows the condition that leads to it."""

import colorsys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from textwrap import wrap

from clearwood.data.schema import Schema
from clearwood.export.formatting import format_row_count, quote_value
from clearwood.export.node_statistics import NodeStatistics, compute_node_statistics
from clearwood.export.readable import ConditionFormatter
from clearwood.export.text import check_max_depth
from clearwood.tree.leaf_models import LeafModel
from clearwood.tree.nodes import Tree

# Okabe and Ito's palette, whose colors color-blind readers can tell apart.
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c7a1b", "#555555")
_HUE_STEP = 0.618  # The golden ratio spreads any number of further hues evenly.

# Lengths in pixels. The root is at the left, and each depth is a column of boxes.
_LINE_HEIGHT = 17
_BOX_HEIGHT = 61
_BOX_PADDING = 10
_ROW_HEIGHT = 71
_COLUMN_SPACING = 28
_MARGIN = 10
_CHARACTER_WIDTH = 7.8
_MIN_LEGEND_WIDTH = 480

# Lengths in characters.
_MAX_SVG_LABEL_LENGTH = 72
_LABEL_SUFFIX_LENGTH = 14
_MAX_DOT_LABEL_LENGTH = 200


def get_class_color(class_index: int) -> str:
    """Return the color of `class_index` as "#rrggbb"."""
    if class_index < len(_PALETTE):
        return _PALETTE[class_index]
    channels = colorsys.hls_to_rgb(class_index * _HUE_STEP % 1, 0.45, 0.55)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


@dataclass
class NodeBox:
    """The label of one node in a diagram."""

    node: int
    parent: int  # -1 at the root
    depth: int
    condition: str  # that leads from the parent to this node
    statistics: NodeStatistics
    is_leaf: bool
    leaf_model: LeafModel | None
    is_terminal: bool  # True at a leaf, and at the maximum depth of the diagram

    @cached_property
    def lines(self) -> list[str]:
        """The condition; the id, the row count and any prediction; and the rates."""
        statistics = self.statistics
        summary = f"{statistics.name}, {format_row_count(statistics.n_rows)}"
        if self.is_leaf:
            summary += f"; predicts {quote_value(statistics.prediction)}"
        elif self.is_terminal:
            summary += "; more splits"
        if self.leaf_model:
            summary += f"; {self.leaf_model}"
        return [self.condition, summary, statistics.format_rates(includes_probability=self.is_leaf)]


def iter_boxes(
    tree: Tree,
    schema: Schema,
    positive_class_index: int,
    max_depth: int | None,
    leaf_models: Mapping[int, LeafModel] | None,
) -> Iterator[NodeBox]:
    """Yield a box for each node down to `max_depth`, in preorder."""
    check_max_depth(max_depth)
    for node, parent, depth, condition in ConditionFormatter(tree, schema).iter_nodes(max_depth):
        is_leaf = bool(tree.left[node] < 0)
        yield NodeBox(
            node=node,
            parent=parent,
            depth=depth,
            condition=condition,
            statistics=compute_node_statistics(tree, schema, node, positive_class_index),
            is_leaf=is_leaf,
            leaf_model=leaf_models.get(node) if leaf_models else None,
            is_terminal=is_leaf or depth == max_depth,
        )


def export_svg(
    tree: Tree,
    schema: Schema,
    positive_class_index: int,
    max_depth: int | None = None,
    leaf_models: Mapping[int, LeafModel] | None = None,
    pooling_note: str | None = None,
) -> str:
    boxes = list(iter_boxes(tree, schema, positive_class_index, max_depth, leaf_models))
    column_widths = _compute_column_widths(boxes)
    column_starts = [float(_MARGIN)]
    for column_width in column_widths:
        column_starts.append(column_starts[-1] + column_width + _COLUMN_SPACING)
    box_tops = _compute_box_tops(boxes, tree)

    n_terminals = sum(box.is_terminal for box in boxes)
    legend_lines = ConditionFormatter(tree, schema).list_legend_lines(pooling_note=pooling_note)
    tree_width = round(column_starts[-1] - _COLUMN_SPACING + _MARGIN)
    width = max(tree_width, _MIN_LEGEND_WIDTH) if legend_lines else tree_width
    legend_lines = _wrap_lines(legend_lines, int((width - 2 * _MARGIN) / _CHARACTER_WIDTH))
    tree_bottom = _MARGIN + _ROW_HEIGHT * (n_terminals - 1) + _BOX_HEIGHT
    height = tree_bottom + _LINE_HEIGHT * len(legend_lines) + _MARGIN
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" '
        'font-family="system-ui, Arial, sans-serif" font-size="12" fill="#1c2330">',
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for box in boxes:
        x = column_starts[box.depth]
        y = box_tops[box.node]
        if box.parent >= 0:
            elements.append(_format_svg_edge(x, y, parent_y=box_tops[box.parent]))
        elements.append(_format_svg_box(box, tree, x, y, column_widths[box.depth]))
    for line_number, line in enumerate(legend_lines, 1):
        y = tree_bottom + _LINE_HEIGHT * line_number
        elements.append(f'<text x="{_MARGIN}" y="{y}">{escape(line)}</text>')
    elements.append("</svg>\n")
    return "\n".join(elements)


def _wrap_lines(lines: list[str], max_length: int) -> list[str]:
    return [wrapped for line in lines for wrapped in wrap(line, max_length)]


def _compute_column_widths(boxes: list[NodeBox]) -> list[float]:
    """Return, for each depth, the width that its longest label needs."""
    widths = [0.0] * (max(box.depth for box in boxes) + 1)
    for box in boxes:
        n_characters = min(max(map(len, box.lines)), _MAX_SVG_LABEL_LENGTH)
        widths[box.depth] = max(widths[box.depth], 2 * _BOX_PADDING + _CHARACTER_WIDTH * n_characters)
    return widths


def _compute_box_tops(boxes: list[NodeBox], tree: Tree) -> dict[int, float]:
    """Return each node's y. Terminal boxes get a row each, and a parent is centered on its children."""
    terminal_nodes = [box.node for box in boxes if box.is_terminal]
    tops: dict[int, float] = {node: _MARGIN + _ROW_HEIGHT * row for row, node in enumerate(terminal_nodes)}
    for box in reversed(boxes):
        if not box.is_terminal:
            left_child = tree.left[box.node]
            tops[box.node] = (tops[left_child] + tops[left_child + 1]) / 2
    return tops


def _format_svg_edge(x: float, y: float, parent_y: float) -> str:
    """Return the line to the box whose top left corner is (`x`, `y`), from its parent."""
    start = f"M{x - _COLUMN_SPACING:.0f} {parent_y + _BOX_HEIGHT / 2:.0f}"
    segments = f"h{_COLUMN_SPACING // 2}V{y + _BOX_HEIGHT / 2:.0f}H{x:.0f}"
    return f'<path d="{start}{segments}" fill="none" stroke="#99a"/>'


def _format_svg_box(box: NodeBox, tree: Tree, x: float, y: float, width: float) -> str:
    class_index = tree.predicted_class[box.node]
    color = get_class_color(class_index)
    opacity = 0.05
    if box.is_terminal:
        opacity += 0.25 * float(tree.probabilities[box.node, class_index]) ** 2
    condition, summary, rates = (escape(_truncate_middle(line, _MAX_SVG_LABEL_LENGTH)) for line in box.lines)
    return (
        f'<g transform="translate({x:.0f} {y:.0f})">'
        f"<title>{escape('; '.join(box.lines))}</title>"
        f'<rect width="{width:.0f}" height="{_BOX_HEIGHT}" rx="6" fill="{color}" '
        f'fill-opacity="{opacity:.2f}" stroke="{color}"/>'
        f'<text x="{_BOX_PADDING}" y="18" font-weight="600">{condition}</text>'
        f'<text x="{_BOX_PADDING}" y="35">{summary}</text>'
        f'<text x="{_BOX_PADDING}" y="52">{rates}</text></g>'
    )


def _truncate_middle(label: str, max_length: int) -> str:
    """Shorten `label` but keep its end, where a condition says if it takes missing or unseen values."""
    if len(label) <= max_length:
        return label
    suffix = "..." + label[-_LABEL_SUFFIX_LENGTH:]
    return label[: max_length - len(suffix)] + suffix


def export_dot(
    tree: Tree,
    schema: Schema,
    positive_class_index: int,
    max_depth: int | None = None,
    leaf_models: Mapping[int, LeafModel] | None = None,
    pooling_note: str | None = None,
) -> str:
    lines = [
        "digraph tree {",
        "rankdir=LR; ordering=out;",
        'node [shape=box, style="rounded,filled", fontname="Helvetica"];',
    ]
    for box in iter_boxes(tree, schema, positive_class_index, max_depth, leaf_models):
        label = _format_dot_label([_truncate_middle(line, _MAX_DOT_LABEL_LENGTH) for line in box.lines])
        color = get_class_color(tree.predicted_class[box.node])
        alpha = "44" if box.is_terminal else "11"
        lines.append(f'{box.node} [label="{label}", color="{color}", fillcolor="{color}{alpha}"];')
        if box.parent >= 0:
            lines.append(f"{box.parent} -> {box.node};")
    if legend_lines := ConditionFormatter(tree, schema).list_legend_lines(pooling_note=pooling_note):
        label = _format_dot_label(_wrap_lines(legend_lines, _MAX_DOT_LABEL_LENGTH))
        lines.append(f'label="{label}"; fontname="Helvetica";')
    lines.append("}\n")
    return "\n".join(lines)


def _format_dot_label(lines: list[str]) -> str:
    escaped_lines = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return "\\n".join(escaped_lines)
