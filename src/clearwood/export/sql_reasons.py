"""Reason codes as output columns of a SQL query."""

from collections.abc import Callable

from clearwood.data.schema import Column, Schema
from clearwood.export.paths import Condition
from clearwood.export.reasons import (
    Reason,
    check_reason_count,
    find_leaf_reasons,
    format_missing_reason,
    format_unseen_reason,
    list_reason_names,
)
from clearwood.export.sql_expressions import ExpressionWriter
from clearwood.tree.nodes import Tree

_NULL_TEXT = "NULLIF('', '')"  # A bare NULL has no type, and engines name the text type differently.
_NO_COLUMN = -1


class ReasonWriter:
    """Looks up each reason by the row's leaf, and replaces it if its column is missing or unseen."""

    def __init__(
        self, tree: Tree, schema: Schema, positive_class_index: int, n_reasons: int, writer: ExpressionWriter
    ) -> None:
        check_reason_count(n_reasons, "reasons")
        self.names = list_reason_names(n_reasons)
        self._writer = writer
        self._reasons = find_leaf_reasons(tree, schema, positive_class_index, n_reasons)
        indices = sorted({reason.column_index for reasons in self._reasons.values() for reason in reasons})
        self._replacements = {index: self._format_replacement(schema.columns[index]) for index in indices}
        # The normalized columns that the outputs read.
        self.input_names = [writer.dialect.quote_name(schema.names[index]) for index in indices]

    def format_outputs(self, leaves: list[int], format_lookup: Callable[[list[str]], str]) -> dict[str, str]:
        """Return each reason's expression by name. `format_lookup` takes a literal for each of `leaves`."""
        leaf_reasons = [self._reasons[leaf] for leaf in leaves]
        return {
            name: self._format_reason(
                [reasons[rank] if rank < len(reasons) else None for reasons in leaf_reasons], format_lookup
            )
            for rank, name in enumerate(self.names)
        }

    def _format_reason(self, reasons: list[Reason | None], format_lookup: Callable[[list[str]], str]) -> str:
        if not any(reasons):
            return _NULL_TEXT
        quote_text = self._writer.dialect.quote_text
        text = format_lookup([quote_text(reason.text) if reason else "NULL" for reason in reasons])
        indices = [reason.column_index if reason else _NO_COLUMN for reason in reasons]
        clauses = [
            f"WHEN {index} THEN {self._replacements[index]}" for index in sorted(set(indices) - {_NO_COLUMN})
        ]
        replacement = "\n    ".join([f"CASE {format_lookup(list(map(str, indices)))}", *clauses])
        return f"COALESCE({replacement} END,\n    {text})"

    def _format_replacement(self, column: Column) -> str:
        """Return an expression for the reason of a missing or unseen value, which is NULL for any other."""
        is_missing = Condition(column, allows_values=False).with_ordinal_as_set()
        cases = [(is_missing, format_missing_reason(column))]
        if column.column_type == "category":
            known_codes = frozenset(range(1, column.unseen_code))
            is_unseen = Condition(column, allows_missing=False, codes=known_codes)
            cases.append((is_unseen, format_unseen_reason(column)))
        clauses = [
            f"WHEN {self._writer.format_condition(condition)} THEN {self._writer.dialect.quote_text(text)}"
            for condition, text in cases
        ]
        return f"CASE {' '.join(clauses)} END"
