"""The milliseconds of each feature and of each source, on small, large and unusual tables.

    python benchmarks/features.py [python] [command_line] [sources]

The features run on the training rows, so `evaluate` includes the fingerprint that detects those.
"""

import gzip
import io
import sqlite3
import sys
import tempfile
import warnings
import zipfile
from compression import zstd
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import deltalake
import duckdb
import numpy as np
import polars as pl
import pyreadstat
import shapes
from measurement import CLEARWOOD_COMMAND, N_THREADS, print_header, print_row, run_command, time_call

import clearwood as cw

N_GROUPS = 5000


@dataclass
class Case:
    """A table with the columns "label" and "group", and the parameters of its trees."""

    frame: pl.DataFrame
    params: dict = field(default_factory=dict)

    def fit_tree(self, rows=None, **params):
        tree = cw.TreeClassifier(n_jobs=N_THREADS, ignore_features=["group"], **(self.params | params))
        return tree.fit(self.frame if rows is None else rows, "label")

    @cached_property
    def tree(self):
        return self.fit_tree()

    @cached_property
    def old_tree(self):
        return self.fit_tree(self.frame[::2])

    @cached_property
    def numeric_column(self):
        return next(name for name, dtype in self.frame.schema.items() if dtype.is_float())

    @cached_property
    def is_binary(self):
        return self.frame["label"].n_unique() == 2


def make_case(X, y, _sample_weight=None, **params):
    frame = X if isinstance(X, pl.DataFrame) else pl.from_numpy(X)
    groups = np.random.default_rng(1).integers(0, min(N_GROUPS, len(frame) // 100), len(frame))
    return Case(frame.with_columns(label=pl.Series(y), group="g" + pl.Series(groups).cast(str)), params)


def make_agrawal_case(n_rows):
    return make_case(*cw.datasets.agrawal(n_rows, function=7))


def make_wide_case():
    X, y, _ = shapes.make_wide_dataset(1)
    return make_case(X[:1000], y[:1000])


def make_date_case(n_rows=300_000):
    rng = np.random.default_rng(0)
    days = rng.integers(0, 1500, n_rows)
    seconds = rng.integers(0, 1500 * 86_400, n_rows)
    amounts = rng.normal(size=n_rows)
    start = np.datetime64("2020-01-01")
    X = pl.DataFrame({"day": start + days, "time": (start + seconds * np.timedelta64(1000, "ms"))})
    return make_case(X.with_columns(amount=amounts), days / 500 + seconds / 4e7 + amounts > 3)


def make_deep_case():
    X, y, _ = shapes.make_imbalanced_dataset(4)
    return make_case(X, y ^ (np.random.default_rng(1).random(len(y)) < 0.1), pruning="none", criterion="gini")


CASE_FACTORIES = {
    "1,000 rows": partial(make_agrawal_case, 1000),
    "1M rows": partial(make_agrawal_case, 1_000_000),
    "5,000 columns": make_wide_case,
    "200 classes": lambda: make_case(*shapes.make_multiclass_dataset(1)),
    "100,000 categories": lambda: make_case(*shapes.make_high_cardinality_dataset(1)),
    "Dates": make_date_case,
    "Deep tree": make_deep_case,
}


def list_python_features(case, directory):
    """Return a function for each feature, or None if the feature does not apply to `case`."""
    tree = case.tree
    frame = case.frame
    rows = frame, "label"
    constrain = partial(case.fit_tree, monotonic_cst={case.numeric_column: 1})
    return {
        "fit": case.fit_tree,
        "Search, 16 leaves": partial(case.fit_tree, max_leaf_nodes=16, pruning="auto", criterion="auto"),
        "Monotonic constraint": constrain if case.is_binary else None,
        "predict": partial(tree.predict, frame),
        "find_candidate_splits": partial(tree.find_candidate_splits, 0, *rows),
        "with_split": partial(tree.with_split, 1, *rows, column=case.numeric_column),
        "with_pruned_node": partial(tree.with_pruned_node, 1),
        "with_grown_subtree": partial(tree.with_grown_subtree, 1, *rows),
        "with_refitted_leaves": partial(tree.with_refitted_leaves, *rows),
        "with_rounded_thresholds": partial(tree.with_rounded_thresholds, *rows),
        "get_reason_codes": partial(tree.get_reason_codes, frame),
        "get_rules": partial(tree.get_rules, *rows),
        "SHAP, 1,000 rows": partial(tree.compute_shap_values, frame[:1000]),
        "evaluate": partial(cw.evaluate, tree, *rows),
        "evaluate by group": partial(cw.evaluate, tree, *rows, by="group"),
        "measure_drift": partial(cw.measure_drift, tree, frame),
        "diff_models": partial(cw.diff_models, case.old_tree, tree, *rows),
        "report": partial(tree.report, directory / "report.html", *rows),
    }


def list_commands(case, directory):
    data, model, old_model = (directory / name for name in ("rows.csv", "tree.cw", "old.cw"))
    case.frame.write_csv(data)
    case.tree.save(model)
    case.old_tree.save(old_model)
    commands = {
        "predict": ("predict", model, data, "-o", directory / "output.csv"),
        "predict --reasons": ("predict", model, data, "-o", directory / "output.csv", "--reasons", 4),
        "edit --round": ("edit", model, data, "--round"),
        "rules": ("rules", model, data),
        "evaluate --by": ("evaluate", model, data, "--by", "group"),
        "drift": ("drift", model, data),
        "diff": ("diff", old_model, model, data),
        "report": ("report", model, data, "-o", directory / "report.html"),
    }
    return {name: partial(run_command, *CLEARWOOD_COMMAND, *args) for name, args in commands.items()}


def write_sources(frame, directory):
    """Write `frame` in each format, and return a function that opens each source."""
    csv_path = directory / "rows.csv"
    frame.write_csv(csv_path)
    content = csv_path.read_bytes()
    frame.write_parquet(directory / "rows.parquet")
    deltalake.write_deltalake(directory / "delta", frame.to_arrow())
    pandas_frame = frame.to_pandas()
    pandas_frame.to_stata(directory / "rows.dta", write_index=False)
    pyreadstat.write_sav(pandas_frame, directory / "rows.sav")
    (directory / "rows.csv.gz").write_bytes(gzip.compress(content, 1))
    (directory / "rows.csv.zst").write_bytes(zstd.compress(content))
    with zipfile.ZipFile(directory / "rows.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("rows.csv", content)
    with closing(sqlite3.connect(directory / "rows.sqlite")) as connection:
        pandas_frame.to_sql("rows", connection, index=False)
    with duckdb.connect(directory / "rows.duckdb") as connection:
        connection.from_arrow(frame.to_arrow()).create("rows")

    file_names = ("csv", "csv.gz", "csv.zst", "zip", "parquet", "dta", "sav")
    query = "select * from rows"
    objects = pandas_frame.to_numpy()
    return {
        **{f".{suffix}": partial(Path, directory / f"rows.{suffix}") for suffix in file_names},
        "Delta": partial(Path, directory / "delta"),
        "SQLite": partial(cw.Source, directory / "rows.sqlite", query=query),
        "DuckDB": partial(cw.Source, directory / "rows.duckdb", query=query),
        "Arrow stream": frame.to_arrow().to_reader,
        "File object": partial(io.BytesIO, content),
        "Object array": lambda: objects,
    }


def list_source_predictions(case, directory):
    frame = case.frame.drop("label", "group")
    tree = cw.TreeClassifier(n_jobs=N_THREADS).fit(frame, case.frame["label"])

    def predict(open_source):
        return tree.predict(open_source())

    return {name: partial(predict, source) for name, source in write_sources(frame, directory).items()}


def format_milliseconds(function):
    """Time `function`, and repeat it only if it is fast."""
    if function is None:
        return "-"
    return f"{1000 * time_call(function, n_repeats=5, timeout_seconds=0.3):,.0f}"


def print_table(title, list_functions, cases):
    cells = {}
    for case in cases.values():
        with tempfile.TemporaryDirectory() as directory:
            for name, function in list_functions(case, Path(directory)).items():
                cells.setdefault(name, []).append(format_milliseconds(function))
    print_header(title, *cases)
    for name, row in cells.items():
        print_row(name, *row)


def load_code(list_functions):
    """Call each function once on a small table, which imports its modules and compiles its kernels."""
    with tempfile.TemporaryDirectory() as directory:
        for function in list_functions(make_agrawal_case(50_000), Path(directory)).values():
            function()


def main(sections):
    warnings.simplefilter("ignore", cw.DataNotice)
    cases = {name: make() for name, make in CASE_FACTORIES.items()}
    if "python" in sections:
        load_code(list_python_features)
        print_table("Python, ms", list_python_features, cases)
    if "command_line" in sections:
        command_cases = {name: cases[name] for name in ("1,000 rows", "1M rows", "5,000 columns")}
        print_table("Command line, CSV, ms", list_commands, command_cases)
    if "sources" in sections:
        load_code(list_source_predictions)
        source_cases = {name: cases[name] for name in ("1,000 rows", "1M rows", "Dates")}
        print_table("`predict` by source, ms", list_source_predictions, source_cases)


if __name__ == "__main__":
    main(sys.argv[1:] or ("python", "command_line", "sources"))
