"""The row count and the class rate that text, rules and diagrams show for a node."""

from typing import NamedTuple

from clearwood.data.schema import Schema
from clearwood.data.values import Category
from clearwood.export.formatting import format_percentage, quote_value
from clearwood.tree.nodes import Tree


class NodeStatistics(NamedTuple):
    name: str  # "leaf 7" or "node 2"
    prediction: Category
    n_rows: float  # the training rows, by their sample weights
    rate_class: Category  # the positive class of two, or else `prediction`
    observed_rate: float | None  # the fraction of the rows in `rate_class`; None without rows
    smoothed_probability: float  # of `rate_class`, as `predict_proba` returns it

    def format_rates(self, includes_probability: bool) -> str:
        """Return text such as "Yes: 14.2% observed, 14.4% smoothed"."""
        shows_probability = includes_probability or self.observed_rate is None
        probability = self.smoothed_probability if shows_probability else None
        return format_rates(self.rate_class, self.observed_rate, probability)


def format_rates(label: Category, observed_rate: float | None, smoothed_probability: float | None) -> str:
    """Return the class `label` and each of its rates that is not None, with that rate's name."""
    rates = {"observed": observed_rate, "smoothed": smoothed_probability}
    texts = [f"{format_percentage(rate)} {name}" for name, rate in rates.items() if rate is not None]
    return f"{quote_value(label)}: {', '.join(texts)}"


def select_rate_class(n_classes: int, positive_class_index: int, predicted_index: int) -> int:
    """Return the index of the class whose rate a node shows. With two classes, all nodes show the same."""
    return positive_class_index if n_classes == 2 else predicted_index


def compute_node_statistics(
    tree: Tree, schema: Schema, node: int, positive_class_index: int
) -> NodeStatistics:
    classes = schema.target.categories
    predicted_index = int(tree.predicted_class[node])
    class_index = select_rate_class(len(classes), positive_class_index, predicted_index)
    n_rows = float(tree.counts[node].sum())
    return NodeStatistics(
        name=f"{'leaf' if tree.left[node] < 0 else 'node'} {node}",
        prediction=classes[predicted_index],
        n_rows=n_rows,
        rate_class=classes[class_index],
        observed_rate=float(tree.counts[node, class_index]) / n_rows if n_rows else None,
        smoothed_probability=float(tree.probabilities[node, class_index]),
    )
