"""The values of the flags of `clearwood edit`."""

import csv
import re

from clearwood.editing.user_splits import UserSplit
from clearwood.exceptions import InputError

_NODE_PREFIX = re.compile(r"\s*(\d+)\s*:\s*(\S.*?)\s*", re.DOTALL)
_CONDITION = re.compile(r"(?P<column>.+?)\s*(?P<operator><=|=)\s*(?P<value>\S.*)", re.DOTALL)


def parse_node_value(text: str, flag: str, example: str) -> tuple[int, str]:
    """Return the two parts of NODE:VALUE. `flag` and `example` are for the error message."""
    match = _NODE_PREFIX.fullmatch(text)
    if match is None:
        raise InputError(f"{flag} takes a node id and a value, as in {flag} '{example}'; got {text!r}.")
    return int(match[1]), match[2]


def parse_split(text: str, column_names: list[str]) -> tuple[int, UserSplit]:
    """Parse NODE:COLUMN, NODE:COLUMN<=THRESHOLD or NODE:COLUMN=CATEGORY,CATEGORY."""
    node_id, condition = parse_node_value(text, "--split", "0:income<=50000")
    match = _CONDITION.fullmatch(condition)
    if condition in column_names:
        return node_id, UserSplit(column=condition)
    column = match["column"] if match else condition
    if column not in column_names and re.search("[<>!]", column):
        raise InputError(
            f"--split states the left branch, as COLUMN<=THRESHOLD or COLUMN=CATEGORY,CATEGORY; got {text!r}."
        )
    if match is None:
        return node_id, UserSplit(column=condition)
    if match["operator"] == "<=":
        return node_id, UserSplit(column=column, threshold=match["value"])
    return node_id, UserSplit(
        column=column, categories=next(csv.reader([match["value"]], skipinitialspace=True))
    )
