"""How a stream tree's leaf predicts when it does more than return its class frequencies."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class LeafModel:
    uses_recent_rows: bool
    naive_bayes_power: float  # 0 if the leaf does not use naive Bayes

    def __str__(self) -> str:
        clauses = []
        if self.uses_recent_rows:
            clauses.append("by its recent rows")
        if self.naive_bayes_power == 1:
            clauses.append("then naive Bayes")
        elif self.naive_bayes_power:
            clauses.append(f"then naive Bayes to the power {self.naive_bayes_power:g}")
        return ", ".join(clauses)

    def describe_in_full(self) -> str:
        """Return `str(self)` with the default prior named too, as explanations state it."""
        return str(self) if self.uses_recent_rows else f"by its rows, {self}"


def count_naive_bayes_leaves(leaf_models: Mapping[int, LeafModel]) -> int:
    return sum(1 for leaf_model in leaf_models.values() if leaf_model.naive_bayes_power)
