"""Collecting the warnings of one pass over a dataset, so that each is reported once, with a count."""

from collections import Counter

from clearwood.exceptions import format_count
from clearwood.utils.progress import Progress


class WarningCollector:
    """Holds distinct messages, and counted warnings with the first example of each."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], str] = {}
        self._messages: dict[str, None] = {}

    def add(self, message: str) -> None:
        self._messages[message] = None

    def count(self, prefix: str, noun: str, count: int, example: str = "") -> None:
        """Add `count` to the warning "`prefix` N `noun`". In `noun`, "|" follows the word to pluralize."""
        if count:
            self._counts[prefix, noun] += count
            self._examples.setdefault((prefix, noun), example)

    def merge(self, other: WarningCollector) -> None:
        self._counts.update(other._counts)
        self._examples = other._examples | self._examples
        self._messages |= other._messages

    def report(self, progress: Progress) -> None:
        for (prefix, noun), count in self._counts.items():
            example = self._examples[prefix, noun]
            if example and count > 1:
                example = f"the first: {example}"
            suffix = f" ({example})" if example else ""
            progress.warn(f"{prefix} {format_noun_phrase(count, noun)}{suffix}.")
        for message in self._messages:
            progress.warn(message)


def format_noun_phrase(count: int, phrase: str) -> str:
    """As `format_count`, for a `phrase` such as "row| above the table", in which "|" follows the noun."""
    noun, _, remainder = phrase.partition("|")
    return format_count(count, noun) + remainder
