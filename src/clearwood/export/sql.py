"""A tree as one SELECT."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import batched

from clearwood.data.schema import Column, Schema
from clearwood.data.values import to_text
from clearwood.exceptions import InputError
from clearwood.export.dialects import Dialect, format_scientific, get_dialect
from clearwood.export.formatting import quote_value
from clearwood.export.input_types import make_unique_name
from clearwood.export.json import export_json
from clearwood.export.paths import Branch, Condition, list_branches
from clearwood.export.sql_expressions import ExpressionWriter, join_conjuncts
from clearwood.export.sql_names import make_output_names, split_table_name
from clearwood.export.sql_reasons import ReasonWriter
from clearwood.learners.base import FINGERPRINT_KEY
from clearwood.tree.nodes import Tree

_MAX_NESTING = 12  # Parsers overflow on deeper CASE expressions.
_MAX_LINEAR_LOOKUP = 16
_LITERALS_PER_LINE = 4
_PROBABILITY_PREFIX = "probability_"


def export_sql(
    tree: Tree,
    schema: Schema,
    table: str | Sequence[str] = "data",
    dialect: str = "sqlite",
    keep: Sequence[str] = (),
    proba: bool = False,
    leaf: bool = False,
    reasons: int | None = None,
    *,
    positive_class_index: int = 1,
    provenance: Mapping[str, str] | None = None,
) -> str:
    """Return a query in `dialect` that predicts each row of `table`.

    `table` is a name, with dots between any schema and table, or the list of its parts. `keep` names the
    passthrough columns. `proba` adds each class's probability, `leaf` adds the leaf's id, and `reasons`
    adds that many reason codes.
    """
    columns = [schema.columns[index] for index in tree.list_used_columns()]
    writer = ExpressionWriter(get_dialect(dialect), columns)
    builder = _QueryBuilder(tree, schema, writer)
    labels = list(map(to_text, schema.target.categories)) if proba else []
    probability_names = make_output_names([_PROBABILITY_PREFIX + label for label in labels], writer.dialect)
    outputs = builder.build_outputs(probability_names, leaf=leaf)
    passthrough_names = [keep] if isinstance(keep, str) else keep
    reason_writer = None
    if reasons is not None:
        reason_writer = ReasonWriter(tree, schema, positive_class_index, reasons, writer)
    output_keys = {name.casefold() for name in [*outputs, *(reason_writer.names if reason_writer else [])]}
    for name in passthrough_names:
        if name.casefold() in output_keys:
            raise InputError(f"Cannot keep the column {name!r}: an output column has that name.")
    comments = _describe_model(tree, schema, provenance or {})
    comments += _describe_columns(writer, columns, dict(zip(probability_names, labels, strict=True)))
    # Spark substitutes ${name} in comments too.
    header = "".join(f"-- {comment}\n" for comment in comments).replace("$", "\\u0024")
    query = header + builder.format_query(split_table_name(table), passthrough_names, outputs, reason_writer)
    return _enforce_length_limit(query, writer.dialect)


def _enforce_length_limit(query: str, dialect: Dialect) -> str:
    """Remove the indentation of a query that is too long, and raise if it still is."""
    max_bytes = dialect.max_query_bytes
    if max_bytes is None or len(query.encode()) <= max_bytes:
        return query
    query = re.sub(r"\n +", "\n", query)
    byte_count = len(query.encode())
    if byte_count > max_bytes:
        raise InputError(
            f"The query has {byte_count:,} bytes, but dialect={dialect.name!r} allows {max_bytes:,}. "
            "Export without proba, or train a smaller tree with max_depth or min_samples_leaf."
        )
    return query


def _describe_model(tree: Tree, schema: Schema, provenance: Mapping[str, str]) -> list[str]:
    fingerprint = hashlib.sha256(export_json(tree, schema).encode()).hexdigest()[:16]
    lines = [f"A Clearwood tree. Fingerprint of the model: {fingerprint}"]
    if rows_fingerprint := provenance.get(FINGERPRINT_KEY):
        lines.append(f"Fingerprint of the training rows: {quote_value(rows_fingerprint).strip('"')}")
    return lines


def _describe_columns(
    writer: ExpressionWriter, columns: list[Column], labels_by_output: dict[str, str]
) -> list[str]:
    lines = []
    if columns:
        lines.append(
            "NULL, NaN and the model's null values are missing. Text is trimmed and matched in any case."
        )
        lines.append("It expects these columns:")
        lines += [f"  {quote_value(column.name)}: {writer.describe_type(column)}" for column in columns]
    for name, label in labels_by_output.items():
        if name != _PROBABILITY_PREFIX + label:
            lines.append(f"{quote_value(name)} is the probability of class {quote_value(label)}.")
    return lines


class _QueryBuilder:
    def __init__(self, tree: Tree, schema: Schema, writer: ExpressionWriter) -> None:
        self.tree = tree
        self.schema = schema
        self.writer = writer
        self.dialect = writer.dialect
        self.columns = [schema.columns[index] for index in tree.list_used_columns()]
        self.leaves = [node for node, left in enumerate(tree.left.tolist()) if left < 0]

    def build_outputs(self, probability_names: Iterable[str], leaf: bool) -> dict[str, list[str]]:
        """Return, for each output column, its literal at each leaf."""
        labels = list(map(self.writer.format_category, self.schema.target.categories))
        outputs = {"prediction": [labels[index] for index in self.tree.predicted_class[self.leaves]]}
        for index, name in enumerate(probability_names):
            probabilities = self.tree.probabilities[self.leaves, index].tolist()
            outputs[name] = list(map(format_scientific, probabilities))
        if leaf:
            outputs["leaf"] = list(map(str, self.leaves))
        return outputs

    def format_query(
        self,
        table_parts: Sequence[str],
        passthrough_names: Sequence[str],
        outputs: dict[str, list[str]],
        reason_writer: ReasonWriter | None,
    ) -> str:
        quote_name = self.dialect.quote_name
        source = ".".join(map(quote_name, table_parts))
        inputs = {
            quote_name(column.name): self.writer.format_normalized(column, table_parts)
            for column in self.columns
        }
        uses_leaf_index = (len(outputs) > 1 or reason_writer is not None) and len(self.leaves) > 1
        passthrough_columns = list(map(quote_name, passthrough_names))
        aliases = passthrough_columns
        if uses_leaf_index or any(expression != name for name, expression in inputs.items()):
            # A passthrough column is copied unchanged, even if the tree reads it too.
            aliases = [self._make_alias(f"kept_{index}") for index in range(len(passthrough_columns))]
            items = [
                *zip(passthrough_columns, aliases, strict=True),
                *zip(inputs.values(), inputs, strict=True),
            ]
            source = _format_subquery(_format_select(items, source), "normalized")
        leaf_index = self._make_alias("leaf_index")
        if uses_leaf_index:
            reason_inputs = reason_writer.input_names if reason_writer else []
            source = self._add_leaf_index(source, [*aliases, *reason_inputs], leaf_index)
        format_output = partial(self._format_lookup, leaf_index) if uses_leaf_index else self._format_tree
        expressions = {name: format_output(literals) for name, literals in outputs.items()}
        if reason_writer:
            expressions |= reason_writer.format_outputs(self.leaves, format_output)
        items = [
            *zip(aliases, passthrough_columns, strict=True),
            *((expression, quote_name(name)) for name, expression in expressions.items()),
        ]
        return _format_select(items, source) + "\n"

    def _make_alias(self, name: str) -> str:
        input_keys = {column.name.casefold() for column in self.columns}
        return self.dialect.quote_name(make_unique_name(name, input_keys))

    def _add_leaf_index(self, source: str, aliases: list[str], leaf_index: str) -> str:
        """Return the columns `aliases` of `source`, and `leaf_index`, which numbers the leaves from 1."""
        case = self._format_tree([str(index + 1) for index in range(len(self.leaves))])
        barrier = f"\n{self.dialect.optimizer_barrier}" if self.dialect.optimizer_barrier else ""
        if self.dialect.name == "postgres":
            # With LATERAL, a filter on a passthrough column can use an index.
            lateral = _format_subquery(f"SELECT\n  {case} AS {leaf_index}{barrier}", "tree")
            return f"{source}\nCROSS JOIN LATERAL {lateral}"
        items = [*((alias, alias) for alias in aliases), (case, leaf_index)]
        return _format_subquery(_format_select(items, source) + barrier, "tree")

    def _format_lookup(self, leaf_index: str, literals: list[str], start: int = 1) -> str:
        """Return an expression for the item of `literals` at `leaf_index`, where the first is at `start`."""
        if len(set(literals)) == 1:
            return literals[0]
        if self.dialect.array_lookup:
            lines = map(", ".join, batched(literals, _LITERALS_PER_LINE, strict=False))
            return self.dialect.array_lookup.format(items=",\n    ".join(lines), index=leaf_index)
        # A binary search names the index many times, which is safe only behind a barrier.
        if self.dialect.optimizer_barrier and len(literals) > _MAX_LINEAR_LOOKUP:
            middle = len(literals) // 2
            lower = self._format_lookup(leaf_index, literals[:middle], start)
            upper = self._format_lookup(leaf_index, literals[middle:], start + middle)
            return f"CASE WHEN {leaf_index} < {start + middle} THEN {lower}\n    ELSE {upper} END"
        clauses = [f"WHEN {index} THEN {literal}" for index, literal in enumerate(literals, start)]
        lines = map(" ".join, batched(clauses, _LITERALS_PER_LINE, strict=False))
        return "\n    ".join([f"CASE {leaf_index}", *lines]) + " END"

    def _format_conjunction(self, conditions: list[Condition]) -> str:
        return join_conjuncts(list(map(self.writer.format_condition, conditions)))

    def _format_tree(self, leaf_literals: list[str]) -> str:
        """Return a CASE expression, in which a subtree whose leaves all have one literal is that literal."""
        tree = self.tree
        literals = dict(zip(self.leaves, leaf_literals, strict=True))
        for node, left in reversed(list(enumerate(tree.left.tolist()))):
            if left in literals and literals[left] == literals.get(left + 1):
                literals[node] = literals[left]
        is_constant = [node in literals for node in range(len(tree.left))]

        def format_branch(branch: Branch, depth: int) -> str:
            if branch.is_leaf:
                return literals[branch.node]
            *children, last_child = list_branches(
                tree, self.schema, branch.node, is_constant, flatten=depth >= _MAX_NESTING
            )
            clauses = [
                f"WHEN {self._format_conjunction(child.conditions)} THEN {format_branch(child, depth + 1)}"
                for child in children
            ]
            return self._format_case(clauses, format_branch(last_child, depth + 1), depth)

        return format_branch(Branch(0, [], is_constant[0]), depth=0)

    def _format_case(self, clauses: list[str], default: str, depth: int) -> str:
        """No clause gives NULL, so a CASE with too many is the COALESCE of several."""
        indent = "\n" + "  " * (depth + 1)

        def join_clauses(group: Iterable[str]) -> str:
            return "CASE" + "".join(f"{indent}  {clause}" for clause in group) + f"{indent}END"

        max_clauses = self.dialect.max_case_clauses
        if max_clauses is None or len(clauses) <= max_clauses:
            return join_clauses([*clauses, f"ELSE {default}"])
        cases = map(join_clauses, batched(clauses, max_clauses, strict=False))
        return f"COALESCE({', '.join(cases)}, {default})"


def _format_select(items: Iterable[tuple[str, str]], source: str) -> str:
    """Each of `items` is an expression and its alias."""
    columns = [alias if expression == alias else f"{expression} AS {alias}" for expression, alias in items]
    return f"SELECT\n  {',\n  '.join(columns)}\nFROM {source}"


def _format_subquery(select: str, alias: str) -> str:
    # It is not indented, since that would change a literal or an identifier that holds a line break.
    return f"(\n{select}\n) AS {alias}"
