"""A decision path as a SQL WHERE clause."""

from collections.abc import Sequence

from clearwood.data.schema import Schema
from clearwood.export.dialects import get_dialect
from clearwood.export.paths import Condition, DecisionPath
from clearwood.export.sql_expressions import ExpressionWriter, join_conjuncts
from clearwood.export.sql_names import split_table_name
from clearwood.tree.nodes import TreeStructure


class FilterWriter:
    """Writes predicates on the user's table itself, so each normalizes its columns inline."""

    def __init__(self, tree: TreeStructure, schema: Schema, dialect: str, table: str | Sequence[str]) -> None:
        columns = [schema.columns[index] for index in tree.list_used_columns()]
        self._writer = ExpressionWriter(get_dialect(dialect), columns, clause_separator=" ")
        self._table_parts = split_table_name(table)
        # Paths share their ancestors' conditions. Hashing one would be slow, so the key is its id.
        self._predicates: dict[int, tuple[Condition, str]] = {}

    def format_path(self, path: DecisionPath) -> str:
        """Return a predicate, without the keyword WHERE, that is true for the rows that take `path`."""
        return join_conjuncts(list(map(self._format_condition, path.values()))) or "1 = 1"

    def _format_condition(self, condition: Condition) -> str:
        if id(condition) not in self._predicates:
            predicate = self._writer.format_inline_condition(
                condition.with_ordinal_as_set(), self._table_parts
            )
            self._predicates[id(condition)] = condition, predicate
        return self._predicates[id(condition)][1]
