"""What `clearwood inspect` shows: each column's type, range or categories, and missing values."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from clearwood.data.matching import MISSING_CODE
from clearwood.data.schema import Column, ColumnType
from clearwood.data.statistics import ColumnStatistics
from clearwood.io.dataset import Dataset
from clearwood.io.frames import mask_nans, scan_for_frames
from clearwood.io.schema_file import ColumnEntry, SchemaFile
from clearwood.utils.progress import Progress

_MAX_LISTED_CATEGORIES = 100
_DEFAULT_INTERVALS = 10
_MAX_SAMPLE_BYTES = 2**25
_MIN_SAMPLE_ROWS = 500


@dataclass
class ColumnProfile:
    name: str
    column_type: ColumnType
    exclusion_reason: str | None = None
    order: list[Any] | None = None  # of an ordinal
    n_missing: int = 0
    minimum: Any = None
    maximum: Any = None
    n_categories: int | None = 0  # None if there are too many to count
    category_counts: Counter[Any] = field(default_factory=Counter)

    def update(self, values: pl.Series) -> None:
        values = mask_nans(values)
        self.n_missing += values.null_count()
        if self.column_type in ("category", "ordinal", "ignored") or not values.count():
            return
        extremes: list[Any] = [values.min(), values.max()]
        if self.minimum is not None:
            extremes += [self.minimum, self.maximum]
        self.minimum = min(extremes)
        self.maximum = max(extremes)


@dataclass
class Profile:
    n_rows: int
    columns: list[ColumnProfile]
    schema_file: SchemaFile
    sample: pl.DataFrame | None  # the usable columns of evenly spaced rows, if there is a target


def profile_dataset(dataset: Dataset, progress: Progress) -> Profile:
    converter = scan_for_frames(dataset, progress)
    metadata = dataset.metadata
    profiles = [
        _create_profile(column, converter.statistics.columns.get(column.name), dataset)
        for column in converter.columns
    ]
    sampled_names = [profile.name for profile in profiles if not profile.exclusion_reason]
    sample = None
    n_rows = 0
    step = 1
    for frame in converter.iter_frames():
        for profile, values in zip(profiles, frame, strict=True):
            profile.update(values.alias("value"))
        if metadata.target_name in sampled_names:
            rows = frame.select(pl.selectors.by_name(sampled_names)).gather_every(step, -n_rows % step)
            sample = rows if sample is None else pl.concat([sample, rows], how="vertical_relaxed")
            while sample.height > 2 * _MIN_SAMPLE_ROWS and sample.estimated_size() > _MAX_SAMPLE_BYTES:
                sample = sample.gather_every(2)
                step *= 2
        n_rows += frame.height
    entries = {profile.name: _make_entry(profile, dataset) for profile in profiles}
    return Profile(
        n_rows, profiles, SchemaFile(metadata.target_name, entries, dataset.source.get_options()), sample
    )


def _create_profile(column: Column, statistics: ColumnStatistics | None, dataset: Dataset) -> ColumnProfile:
    profile = ColumnProfile(column.name, "category" if column.is_id else column.column_type)
    if column.column_type == "ordinal":
        profile.order = list(column.categories)
    value_counts = statistics and statistics.value_counts
    if value_counts and column.is_id:
        profile.category_counts = value_counts.counts
        profile.n_categories = None if value_counts.is_overflowing else value_counts.n_distinct
    elif value_counts and column.is_categorical:
        for value, count in value_counts.counts.items():
            if MISSING_CODE < (code := column.get_code(value)) < column.unseen_code:
                profile.category_counts[column.categories[code - 1]] += count
        profile.n_categories = len(profile.category_counts)
    if column.name == dataset.metadata.target_name:
        return profile
    if dataset.metadata.roles.is_ignored(column.name) or column.name in dataset.table.layout.index_names:
        profile.exclusion_reason = "ignored"
    elif column.column_type == "ignored":
        profile.exclusion_reason = _explain_exclusion(column, statistics)
    return profile


def _explain_exclusion(column: Column, statistics: ColumnStatistics | None) -> str:
    if column.is_id:
        return "an id"
    return "nested" if statistics and statistics.is_nested else "empty"


def _make_entry(profile: ColumnProfile, dataset: Dataset) -> ColumnEntry:
    if profile.exclusion_reason:
        return ColumnEntry("ignored")
    if profile.column_type == "ordinal":
        return ColumnEntry("ordinal", profile.order)
    if profile.column_type == "category":
        is_short = len(profile.category_counts) <= _MAX_LISTED_CATEGORIES
        return ColumnEntry("category", sorted(profile.category_counts) if is_short else None)
    if (
        profile.column_type != "number"
        or profile.minimum is None
        or not 0 < float(profile.maximum) - float(profile.minimum) < math.inf
    ):
        return ColumnEntry(profile.column_type)
    bounds = [end if isinstance(end, int) else float(end) for end in (profile.minimum, profile.maximum)]
    interval = float(f"{(bounds[1] - bounds[0]) / _DEFAULT_INTERVALS:.3g}") or None
    declared = dataset.schema_file.columns.get(profile.name, ColumnEntry())
    return ColumnEntry("number", range=declared.range or bounds, interval=declared.interval or interval)
