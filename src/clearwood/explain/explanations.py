"""The result types of `explain`, with their text forms."""

import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, overload

from clearwood.data.values import Category
from clearwood.exceptions import format_count, truncate_text
from clearwood.export.formatting import format_percentage, format_row_count, format_table, quote_value
from clearwood.export.node_statistics import format_rates
from clearwood.export.reasons import MIN_CONTRIBUTION

if TYPE_CHECKING:
    import polars as pl

# Limits of the text forms. The fields themselves are complete.
_MAX_DISPLAYED_EXPLANATIONS = 3
_MAX_DISPLAYED_ITEMS = 5  # of cases, classes or evidence factors
_MAX_DISPLAYED_COLUMNS = 12
_MAX_NAME_LENGTH = 30
_MAX_VALUE_LENGTH = 20


def format_value(value: Any, rounded: bool = False) -> str:
    """Format a decoded `value`, where None is missing. `rounded` rounds a float to 6 significant digits."""
    if value is None:
        return "missing"
    if rounded and isinstance(value, float) and abs(value) < 1e6:
        return f"{value:.6g}"
    if isinstance(value, float) and not value.is_integer():
        return repr(value)
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        return str(value)
    return quote_value(value)


@dataclass(repr=False)
class Explanation:
    """The prediction for one row. Subclasses add the reasons for it."""

    prediction: Category
    probabilities: dict[Category, float]
    decision_note: str | None  # why `prediction` is not the most probable class, or None if it is

    def _format_reasons(self) -> list[str]:
        """Return the lines of the text form that follow the prediction."""
        raise NotImplementedError

    def __repr__(self) -> str:
        probability = format_percentage(self.probabilities[self.prediction])
        lines = [f"Predicted {quote_value(self.prediction)}, with probability {probability}."]
        if self.decision_note:
            lines.append(self.decision_note)
        return "\n".join([*lines, *self._format_reasons()])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Explanations(Sequence[Explanation]):
    """A lazy sequence with one explanation for each row."""

    def __init__(self, explainers: list[tuple[int, Callable[[int], Explanation]]]) -> None:
        """`explainers` has, for each batch, its row count and a function that explains a row by index."""
        self._explainers = explainers

    def __len__(self) -> int:
        return sum(n_rows for n_rows, _ in self._explainers)

    @overload
    def __getitem__(self, key: int) -> Explanation: ...
    @overload
    def __getitem__(self, key: slice) -> list[Explanation]: ...
    def __getitem__(self, key: int | slice) -> Explanation | list[Explanation]:
        all_rows = range(len(self))  # Indexing it resolves negative indices, and raises IndexError.
        if isinstance(key, slice):
            return [self[row] for row in all_rows[key]]
        row = all_rows[key]
        for n_rows, explain_row in self._explainers:
            if row < n_rows:
                return explain_row(row)
            row -= n_rows
        raise IndexError(key)

    def __iter__(self) -> Iterator[Explanation]:
        return (explain_row(row) for n_rows, explain_row in self._explainers for row in range(n_rows))

    def to_frame(self) -> pl.DataFrame:
        """Return a Polars frame with each row's `prediction`, `probability` and `explanation` text."""
        import polars as pl

        rows = [(item.prediction, item.probabilities[item.prediction], str(item)) for item in self]
        names = ["prediction", "probability", "explanation"]
        return pl.DataFrame(rows, schema=names, orient="row", infer_schema_length=None)

    def __repr__(self) -> str:
        paragraphs = [str(explanation) for explanation in self[:_MAX_DISPLAYED_EXPLANATIONS]]
        n_omitted = len(self) - _MAX_DISPLAYED_EXPLANATIONS
        if n_omitted > 0:
            paragraphs.append(f"... and {format_count(n_omitted, 'more row')}")
        return "\n\n".join(paragraphs)


@dataclass
class Step:
    """The merged condition of a decision path on one column, and the row's value in that column."""

    column: str
    value: Any
    condition: str
    note: str | None = None  # set if the value is missing or an unseen category
    contribution: float = 0.0  # the change that it makes to the expected probability of the predicted class


@dataclass(repr=False)
class PathExplanation(Explanation):
    """A tree's prediction, explained by the decision path to its leaf."""

    steps: list[Step]  # in path order
    expected_value: float  # the mean probability of `prediction` over the training rows
    leaf: int
    support: dict[Category, float]  # the leaf's training rows, by class
    rate_class: Category  # the positive class of two, or else the class that the leaf's counts predict
    observed_rate: float | None  # the fraction of `support` in `rate_class`
    smoothed_probability: float  # of `rate_class` in the leaf, before any naive Bayes evidence
    leaf_model: str | None = None  # set if a stream tree's leaf predicts by more than its class counts
    # For naive Bayes: the factor by which each column multiplies the odds of `prediction` to `runner_up`.
    evidence: dict[str, float] = field(default_factory=dict)
    runner_up: Category | None = None  # the most probable of the other classes
    pooling_note: str | None = None  # set if a monotonic constraint can change `smoothed_probability`

    def _format_reasons(self) -> list[str]:
        lines = self._format_steps()
        lines.append(self._format_support())
        lines.append(
            f"Its rate of {format_rates(self.rate_class, self.observed_rate, self.smoothed_probability)}."
        )
        if self.pooling_note:
            lines.append(self.pooling_note)
        if self.leaf_model:
            lines.append(f"This leaf predicts {self.leaf_model}.")
        if self.evidence and self.runner_up is not None:
            largest_factors = list(self.evidence.items())[:_MAX_DISPLAYED_ITEMS]
            factors = ", ".join(f"{quote_value(name)} by {factor:.3g}" for name, factor in largest_factors)
            lines.append(
                f"The odds of {quote_value(self.prediction)} to {quote_value(self.runner_up)} are multiplied "
                f"most for {factors}."
            )
        return lines

    def _format_steps(self) -> list[str]:
        """List the steps for the prediction apart from those against it, each by decreasing magnitude."""
        if not self.steps:
            return []
        groups: dict[str, list[str]] = {"Because:": [], "Despite:": [], "With no effect:": []}
        for step in sorted(self.steps, key=lambda step: -abs(step.contribution)):
            note = f": {step.note}" if step.note else ""
            text = f"{step.condition}  (here {format_value(step.value)}{note})"
            if abs(step.contribution) <= MIN_CONTRIBUTION:
                groups["With no effect:"].append(f"  {text}")
            else:
                heading = "Because:" if step.contribution > 0 else "Despite:"
                groups[heading].append(f"  {step.contribution:+6.1%}  {text}")
        average = format_percentage(self.expected_value)
        lines = [f"The average probability of {quote_value(self.prediction)} is {average}."]
        for heading, step_lines in groups.items():
            if step_lines:
                lines += [heading, *step_lines]
        return lines

    def _format_support(self) -> str:
        largest_counts = sorted(self.support.items(), key=lambda item: -item[1])[:_MAX_DISPLAYED_ITEMS]
        class_counts = ", ".join(
            f"{round(count, 2):,.12g} {quote_value(label)}" for label, count in largest_counts if count
        )
        row_count = format_row_count(sum(self.support.values()))
        details = f": {class_counts}" if class_counts else ""
        return f"That is leaf {self.leaf}, which had {row_count} in training{details}."


@dataclass
class Case:
    """A training row that is a neighbor of the explained row. Duplicate rows are one case."""

    row: int  # the index of the first of those rows
    label: Category
    weight: float
    distance: float
    values: dict[str, Any]
    matched: list[str]  # the columns in which it equals the explained row
    differed: list[str]  # the other columns, by decreasing contribution to the distance
    share: float | None = None  # its fraction of the vote
    terms: dict[str, float] = field(default_factory=dict)  # each column's contribution to the distance
    # For variant="published": its score on each decision criterion, and their weighted sum.
    criteria: dict[str, float] = field(default_factory=dict)
    merit: float | None = None


class CaseSequence(Sequence[Case]):
    """A lazy sequence of cases: hundreds may vote, and most callers read only the first few."""

    def __init__(self, n_cases: int, make_cases: Callable[[slice], list[Case]]) -> None:
        self._n_cases = n_cases
        self._make_cases = make_cases
        self._cases: list[Case] = []  # a prefix of the sequence

    def _load_cases(self, min_count: int) -> list[Case]:
        """Return at least the first `min_count` cases: either those that are displayed, or all."""
        cases = self._cases
        if len(cases) < min_count:
            stop = _MAX_DISPLAYED_ITEMS if min_count <= _MAX_DISPLAYED_ITEMS else self._n_cases
            cases = cases + self._make_cases(slice(len(cases), stop))
            self._cases = cases
        return cases

    def __len__(self) -> int:
        return self._n_cases

    @overload
    def __getitem__(self, key: int) -> Case: ...
    @overload
    def __getitem__(self, key: slice) -> list[Case]: ...
    def __getitem__(self, key: int | slice) -> Case | list[Case]:
        all_indices = range(self._n_cases)
        if isinstance(key, slice):
            cases = self._load_cases(max(all_indices[key], default=-1) + 1)
            return [cases[index] for index in all_indices[key]]
        index = all_indices[key]
        return self._load_cases(index + 1)[index]

    def __iter__(self) -> Iterator[Case]:
        return iter(self._load_cases(self._n_cases))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, CaseSequence | list) else NotImplemented

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy as a list, which holds no reference to the model's other training rows."""
        return list, (list(self),)


@dataclass(repr=False)
class CaseExplanation(Explanation):
    """A trie's prediction, explained by the nearest training rows."""

    values: dict[str, Any]  # the explained row, in the model's columns, by decreasing feature importance
    cases: Sequence[Case]
    votes: dict[Category, float] = field(default_factory=dict)  # each class's fraction, from `cases`
    base_rate_share: float = 0.0  # the remaining fraction of the vote, which the class priors get
    criterion_weights: dict[str, float] = field(default_factory=dict)  # for variant="published"

    def to_dict(self) -> dict[str, Any]:
        return asdict(replace(self, cases=list(self.cases)))

    def _format_reasons(self) -> list[str]:
        """Return a heading, and a table with a column for the explained row and for each case."""
        cases = list(self.cases[:_MAX_DISPLAYED_ITEMS])
        rows = [
            ["", "this row", *(f"row {case.row}" for case in cases)],
            ["class", "", *(truncate_text(quote_value(case.label), _MAX_VALUE_LENGTH) for case in cases)],
        ]
        if any(case.weight != 1 for case in cases):
            rows.append(["weight", "", *(format_row_count(case.weight) for case in cases)])
        if self.criterion_weights:
            heading = "The nearest cell, and the nearest of another class. The larger merit wins."
            rows += self._format_criterion_rows(cases)
        else:
            heading = self._format_vote()
            rows.append(["share of the vote", "", *(format_percentage(case.share or 0) for case in cases)])
        rows.append([""] * len(rows[0]))
        rows += self._format_value_rows(cases)
        lines = [heading, "", format_table(rows)]
        n_omitted = len(self.values) - _MAX_DISPLAYED_COLUMNS
        if n_omitted > 0:
            lines.append(f"... and {format_count(n_omitted, 'less important column')}")
        return lines

    def _format_vote(self) -> str:
        largest_votes = list(self.votes.items())[:_MAX_DISPLAYED_ITEMS]
        votes = ", ".join(f"{quote_value(label)} {format_percentage(vote)}" for label, vote in largest_votes)
        return (
            f"The vote of {format_count(len(self.cases), 'similar case')}: {votes}, and the "
            f"base rates {format_percentage(self.base_rate_share)}."
        )

    def _format_criterion_rows(self, cases: list[Case]) -> list[list[str]]:
        rows = [
            [f"{name} (weight {weight:.0f})", "", *(f"{case.criteria[name]:.2f}" for case in cases)]
            for name, weight in self.criterion_weights.items()
        ]
        rows.append(["merit", "", *(f"{case.merit:.1f}" for case in cases)])
        return rows

    def _format_value_rows(self, cases: list[Case]) -> list[list[str]]:
        rows = []
        for name in list(self.values)[:_MAX_DISPLAYED_COLUMNS]:
            case_values = ["=" if name in case.matched else format_cell(case.values[name]) for case in cases]
            header = truncate_text(quote_value(name), _MAX_NAME_LENGTH)
            rows.append([header, format_cell(self.values[name]), *case_values])
        return rows


def format_cell(value: Any, max_length: int = _MAX_VALUE_LENGTH) -> str:
    """Format a decoded `value` for a table. Only a string is truncated to `max_length`."""
    text = format_value(value, rounded=True)
    return truncate_text(text, max_length) if isinstance(value, str) else text
