"""Evaluates printed trees and rules as a reader would: from their text and their legend alone."""

import datetime as dt
import json
import operator
import re
from typing import NamedTuple

QUOTED = r'"(?:[^"\\]|\\.)*"'
TOKEN = re.compile(rf'{QUOTED}|[{{}}()*]|[^\s,{{}}()*"]+')
TEXT_LINE = re.compile(
    rf'((?:\|   )*)(?:if ((?:{QUOTED}|[^"])+?)|all rows):(?: ({QUOTED}|\S+))?  \[\w+ (\d+),.*'
)
RULE_LINE = re.compile(rf'if ((?:{QUOTED}|[^"])+?) then ({QUOTED}|\S+)  \[leaf (\d+),.*')
ORDER_LINE = re.compile(r"(.+) is ordered: (.+) \(any other value counts as missing\)")
KNOWN_LINE = re.compile(r"(.+) has the known categories \{(.+)\}")
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Clause(NamedTuple):
    column: str
    tokens: list[str]  # without "or missing" and the mark
    states_missing: bool
    is_marked: bool


def parse_value(token):
    if token in ("inf", "-inf"):
        return float(token)
    try:
        return json.loads(token)
    except ValueError:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", token):
            return dt.date.fromisoformat(token)
        return dt.datetime.fromisoformat(token) if token[0].isdigit() else token


def parse_clause(tokens):
    is_marked = tokens[-1] == "*"
    tokens = tokens[:-1] if is_marked else tokens
    has_or_missing = tokens[-2:] == ["or", "missing"]
    tokens = tokens[:-2] if has_or_missing else tokens
    is_range = len(tokens) == 5 and tokens[1] in COMPARISONS
    column = parse_value(tokens[2 if is_range else 0])
    return Clause(column, tokens, has_or_missing or tokens[1:] == ["is", "missing"], is_marked)


def parse_conjunction(text):
    if text in (None, "always"):
        return []
    groups = [[]]
    for token in TOKEN.findall(text):
        if token == "and":
            groups.append([])
        elif token not in "()":
            groups[-1].append(token)
    return list(map(parse_clause, groups))


class Interpreter:
    def __init__(self, text):
        lines = text.splitlines()
        self.has_mark_legend = lines[-1].startswith("* marks")
        if self.has_mark_legend:
            lines.pop()
        self.orders = {}
        self.known_categories = {}
        while match := ORDER_LINE.fullmatch(lines[-1]) or KNOWN_LINE.fullmatch(lines[-1]):
            values = [parse_value(token) for token in TOKEN.findall(match[2]) if token != "<"]
            values_by_column = self.orders if match.re is ORDER_LINE else self.known_categories
            values_by_column[parse_value(match[1])] = values
            lines.pop()
        self.entries = list(map(self.parse_line, lines))  # (depth, clauses, label, node id)
        clauses = [clause for entry in self.entries for clause in entry[1]]
        self.missing_columns = {clause.column for clause in clauses if clause.states_missing}
        for clause in clauses:
            if clause.tokens[1] in ("=", "!=", "in", "not"):
                members = [token for token in clause.tokens[2:] if token not in ("in", "{", "}")]
                self.known_categories.setdefault(clause.column, []).extend(map(parse_value, members))
        assert self.has_mark_legend == any(clause.is_marked for clause in clauses)

    def is_satisfied(self, clause, row):
        value = row[clause.column]
        order = self.orders.get(clause.column)
        if value is None or value != value or (order and value not in order):
            return clause.states_missing if clause.column in self.missing_columns else clause.is_marked
        if not order and value not in self.known_categories.get(clause.column, [value]):
            return clause.is_marked

        def parse_bound(token):
            return order.index(parse_value(token)) if order else parse_value(token)

        rank = order.index(value) if order else value
        match clause.tokens:
            case [_, "is", "missing" | "unseen"] | ["never"]:
                return False
            case [_, "is", "not", "missing"] | [_, "is", "any", "value"]:
                return True
            case [_, "=", *members] | [_, "in", "{", *members, "}"]:
                return value in map(parse_value, members)
            case [_, "!=", *members] | [_, "not", "in", "{", *members, "}"]:
                return value not in map(parse_value, members)
            case [_, symbol, bound]:
                return COMPARISONS[symbol](rank, parse_bound(bound))
            case [low, symbol, _, "<=", high]:
                return COMPARISONS[symbol](parse_bound(low), rank) and rank <= parse_bound(high)
        raise AssertionError(clause)


class RulesInterpreter(Interpreter):
    @staticmethod
    def parse_line(line):
        condition, label, leaf = RULE_LINE.fullmatch(line).groups()
        return 0, parse_conjunction(condition), parse_value(label), int(leaf)

    def predict_row(self, row):
        """Return the label and the leaf of the only rule that `row` satisfies."""
        (result,) = (
            (label, leaf)
            for _, clauses, label, leaf in self.entries
            if all(self.is_satisfied(clause, row) for clause in clauses)
        )
        return result


class TextInterpreter(Interpreter):
    def __init__(self, text):
        super().__init__(text)
        self.children = {entry[3]: [] for entry in self.entries}
        ancestors = []
        for entry in self.entries:
            depth, _, _, node = entry
            if depth:
                self.children[ancestors[depth - 1]].append(entry)
            ancestors[depth:] = [node]

    @staticmethod
    def parse_line(line):
        indent, condition, label, node = TEXT_LINE.fullmatch(line).groups()
        depth = len(indent) // 4 + 1 if condition else 0
        return depth, parse_conjunction(condition), label and parse_value(label), int(node)

    def predict_row(self, row):
        """Return the label and the leaf of `row`, which must satisfy exactly one branch of each split."""
        _, _, label, node = self.entries[0]
        while branches := self.children[node]:
            ((_, _, label, node),) = (entry for entry in branches if self.is_satisfied(entry[1][0], row))
        return label, node


def assert_exports_predict(model, X):
    """Assert that the text and the rules of `model` give its prediction and its leaf for each row of `X`."""
    expected = list(zip(model.predict(X).tolist(), model.apply(X).tolist(), strict=True))
    for format_name, interpreter_class in (("text", TextInterpreter), ("rules", RulesInterpreter)):
        interpreter = interpreter_class(model.export(format_name))
        assert list(map(interpreter.predict_row, X.to_dicts())) == expected
