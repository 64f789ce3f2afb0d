"""Durations are displayed in days, hours, minutes and seconds."""

import datetime as dt

import pytest

import clearwood as cw
from clearwood.data.schema import Column
from clearwood.export.conditions import format_time


@pytest.mark.parametrize(
    ("ticks", "time_unit", "expected"),
    [
        (0, "us", "0s"),
        (32_400 * 10**6, "us", "9h"),
        (95_400 * 10**6, "us", "1d2h30m"),
        (-90_500_000, "us", "-1m30.5s"),
        (86_400 * 10**9 + 1, "ns", "1d0.000000001s"),
    ],
)
def test_duration_is_formatted_exactly(ticks, time_unit, expected):
    assert format_time(Column("wait", "duration", time_unit=time_unit), ticks) == expected


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
def test_conditions_groups_and_drift_bins_use_largest_units():
    X = {"wait": [dt.timedelta(minutes=minutes) for minutes in range(1200)]}
    y = [minutes > 540 for minutes in range(1200)]
    tree = cw.TreeClassifier().fit(X, y)
    assert "wait <= 9h:" in tree.export("text")
    groups = cw.evaluate(tree, X, y, by="wait").groups
    assert groups["group"].to_list() == ["< 4h", "[4h, 8h)", "[8h, 12h)", "[12h, 16h)", ">= 16h"]
    drift_json = cw.measure_drift(tree, X).to_json()
    assert "h to " in drift_json or "m to " in drift_json
    assert "0s" not in drift_json
