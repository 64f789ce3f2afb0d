"""Every operation of every learner, on every input type and on unusual dataset shapes.

    python benchmarks/everything.py [SECTION ...] [SHAPE ...]

The sections are:

    inputs      each operation on each input type, and from the command line
    shapes      fitting and prediction against other libraries, on each dataset of shapes.py
    growth      time and memory on the same datasets, at 1 and 10 times their size
    exports     exports, the report and cross-validation

SHAPE restricts the sections shapes and growth to that dataset. Cross-validation runs only if the
environment variable ADULT is the path of the Adult dataset's Parquet file.
"""

import contextlib
import io
import os
import pickle
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import ydf
from baselines import fit_xgboost_tree
from measurement import (
    CLEARWOOD_COMMAND,
    N_THREADS,
    format_megabytes,
    format_with_ratio,
    measure_memory_growth,
    print_header,
    print_row,
    run_command,
    time_call,
    time_interleaved,
)
from river.tree import HoeffdingTreeClassifier
from shapes import GENERATORS_BY_SHAPE
from sklearn import metrics
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, export_text

import clearwood as cw

ESTIMATOR_CLASSES = {"tree": cw.TreeClassifier, "stream": cw.StreamTreeClassifier, "trie": cw.TrieClassifier}
OPERATIONS = ("fit", "predict", "explain 100", "evaluate", "export", "save", "load")
EXPORT_FORMATS = ("text", "rules", "json", "dot", "svg", "sql", "onnx", "pmml")
ADULT_PATH = Path(os.environ.get("ADULT", "adult.parquet"))


class ResourceUsage(NamedTuple):
    fit_seconds: float
    predict_seconds: float
    fit_memory_bytes: int


def time_briefly(function):
    return time_call(function, n_repeats=3, timeout_seconds=1.5)


def format_milliseconds(seconds):
    n_decimals = 0 if seconds > 0.01 else 1
    return f"{1000 * seconds:,.{n_decimals}f}"


def encode_ordinal(X):
    """Return `X` as a matrix with a code for each category, for numeric-only libraries. This is not timed."""
    if isinstance(X, np.ndarray):
        return X
    return X.with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float32).to_numpy()


def estimate_river_seconds(X, y, max_rows=1000):
    """Return River's time to learn all rows, extrapolated from at most `max_rows` rows and 200,000 values."""
    n_rows = min(max_rows, len(y), 200_000 // X.shape[1])
    frame = pl.DataFrame(X[:n_rows]).fill_nan(None)
    rows = [{name: value for name, value in row.items() if value is not None} for row in frame.to_dicts()]
    categorical_names = [column.name for column in frame if column.dtype == pl.String]
    model = HoeffdingTreeClassifier(nominal_attributes=categorical_names)

    def learn_rows():
        list(map(model.learn_one, rows, y[:n_rows].tolist(), strict=True))

    return time_call(learn_rows, n_repeats=1) * len(y) / n_rows


def estimate_knn_seconds(X, y, n_queries=500):
    """Return the time of scikit-learn's k-NN to predict all rows, extrapolated from `n_queries` rows."""
    X = np.nan_to_num(encode_ordinal(X))
    model = KNeighborsClassifier(n_jobs=N_THREADS).fit(X, y)
    return time_briefly(lambda: model.predict(X[:n_queries])) * len(y) / min(n_queries, len(y))


def print_operation_row(title, durations):
    """Print `durations`, in the order of OPERATIONS. An entry that is None or absent is left blank."""
    texts = ["" if seconds is None else format_milliseconds(seconds) for seconds in durations]
    padding = [""] * (len(OPERATIONS) - len(texts))
    print_row(title, *texts, *padding)


def time_estimator_operations(estimator_class, X, y, X_explain, model_path):
    """Return the seconds of each of OPERATIONS. `X_explain` has the rows to explain."""
    model = estimator_class().fit(X, y)
    operations = [
        partial(model.fit, X, y),
        partial(model.predict, X),
        lambda: list(model.explain(X_explain)),
        partial(cw.evaluate, model, X, y),
        model.export,
        partial(model.save, model_path),
        partial(cw.load, model_path),
    ]
    return [time_briefly(operation) for operation in operations]


def time_cli_operations(method, data_path, model_path):
    """Return the seconds of each of OPERATIONS that is a command, for the learner `method`."""
    commands = [
        ("train", data_path, "-t", "class", "--method", method, "-o", model_path),
        ("predict", model_path, data_path),
        ("explain", model_path, data_path),
        ("evaluate", model_path, data_path),
        ("export", model_path),
    ]
    return [time_briefly(partial(run_command, *CLEARWOOD_COMMAND, *args)) for args in commands]


def time_sklearn_operations(X, y, model_path):
    """Return the seconds of scikit-learn's closest equivalent of each of OPERATIONS."""
    tree = DecisionTreeClassifier(min_samples_leaf=50).fit(X, y)

    def compute_metrics():
        probabilities = tree.predict_proba(X)
        metrics.classification_report(y, tree.predict(X))
        metrics.log_loss(y, probabilities)
        metrics.roc_auc_score(y, probabilities[:, 1])

    operations = [
        partial(tree.fit, X, y),
        partial(tree.predict, X),
        partial(tree.decision_path, X[:100]),
        compute_metrics,
        partial(export_text, tree, max_depth=99),
        lambda: model_path.write_bytes(pickle.dumps(tree)),
        lambda: pickle.loads(model_path.read_bytes()),
    ]
    return [time_briefly(operation) for operation in operations]


def benchmark_input_types(directory):
    csv_path = directory / "rows.csv"
    parquet_path = directory / "rows.parquet"
    model_path = directory / "model.cw"
    frame, labels = cw.datasets.agrawal(200_000, function=7)
    frame.with_columns(labels).write_csv(csv_path)
    frame.with_columns(labels).write_parquet(parquet_path)
    inputs_by_type = {
        "NumPy": (encode_ordinal(frame), labels.to_numpy()),
        "pandas": (frame.to_pandas(), labels.to_pandas()),
        "Polars": (frame, labels),
        "CSV": (csv_path, "class"),
        "Parquet": (parquet_path, "class"),
    }

    print_header("200,000 rows, ms", *OPERATIONS)
    for method, estimator_class in ESTIMATOR_CLASSES.items():
        for input_type, (X, y) in inputs_by_type.items():
            X_explain = frame[:100] if isinstance(X, Path) else X[:100]
            durations = time_estimator_operations(estimator_class, X, y, X_explain, model_path)
            print_operation_row(f"{method}, {input_type}", durations)
        print_operation_row(f"{method}, command line", time_cli_operations(method, csv_path, model_path))

    X, y = inputs_by_type["NumPy"]
    print_operation_row("scikit-learn's tree, NumPy", time_sklearn_operations(X, y, model_path))
    print_operation_row("River's tree", [estimate_river_seconds(frame, y, max_rows=20_000)])
    print_operation_row("scikit-learn's k-NN", [None, estimate_knn_seconds(frame, y)])


def time_exact_trees(X, y, sample_weight):
    """Return the seconds to fit one unpruned tree of depth 10, by library, for those with exact splits."""
    X_numeric = encode_ordinal(X)
    if isinstance(X, np.ndarray):
        ydf_columns = {f"c{index}": X[:, index] for index in range(X.shape[1])}
    else:
        ydf_columns = {column.name: column.to_numpy() for column in X}
    ydf_columns["y"] = y
    if sample_weight is not None:
        ydf_columns["w"] = sample_weight
    ydf_learner = ydf.CartLearner(
        label="y",
        weights=None if sample_weight is None else "w",
        num_threads=N_THREADS,
        max_depth=11,  # In YDF, the root has depth 1.
        min_examples=1,
        validation_ratio=0.0,
        max_vocab_count=-1,
        min_vocab_frequency=1,
    )
    tree = cw.TreeClassifier(max_depth=10, criterion="gini", pruning="none")
    fit_functions = {
        "Clearwood": partial(tree.fit, X, y, sample_weight),
        "scikit-learn": partial(DecisionTreeClassifier(max_depth=10).fit, X_numeric, y, sample_weight),
        "YDF": partial(ydf_learner.train, ydf_columns),
    }
    is_binary = y.max() == 1
    if is_binary and sample_weight is None:
        fit_functions["XGBoost"] = partial(fit_xgboost_tree, X_numeric, y, max_depth=10)
    fit_functions["Clearwood"]()  # start_up.py measures JIT compilation.
    with contextlib.redirect_stdout(io.StringIO()):
        durations = time_interleaved(*fit_functions.values(), timeout_seconds=3)
    return dict(zip(fit_functions, durations, strict=True))


def benchmark_shapes(generators_by_shape):
    print_header(
        "Seconds",
        "tree, depth 10",
        "fastest exact baseline",
        "stream fit",
        "River",
        "trie predict",
        "scikit-learn's k-NN",
    )
    for shape, make_dataset in generators_by_shape.items():
        X, y, sample_weight = make_dataset(scale=1)
        seconds_by_library = time_exact_trees(X, y, sample_weight)
        tree_seconds = seconds_by_library.pop("Clearwood")
        fastest_library = min(seconds_by_library, key=seconds_by_library.get)
        stream_seconds = time_briefly(partial(cw.StreamTreeClassifier().fit, X, y, sample_weight))
        trie_seconds = time_briefly(partial(cw.TrieClassifier().fit(X, y, sample_weight).predict, X))
        print_row(
            shape.replace("_", " "),
            f"{tree_seconds:.3f}",
            f"{fastest_library} {format_with_ratio(seconds_by_library[fastest_library], tree_seconds)}",
            f"{stream_seconds:.3f}",
            format_with_ratio(estimate_river_seconds(X, y), stream_seconds),
            f"{trie_seconds:.3f}",
            format_with_ratio(estimate_knn_seconds(X, y), trie_seconds),
        )


def measure_resource_usage(model, X, y, sample_weight):
    """Fit `model` once, for both its time and its memory growth, and then time its prediction."""
    fit_seconds = None

    def time_fit():
        nonlocal fit_seconds
        fit_seconds = timeit(partial(model.fit, X, y, sample_weight), number=1)

    fit_memory_bytes = measure_memory_growth(time_fit)
    return ResourceUsage(fit_seconds, time_briefly(partial(model.predict, X)), fit_memory_bytes)


def format_scaling(small, large):
    """Format the ResourceUsage `small`, and then the time ratios and the memory growth of `large`."""
    return (
        f"{small.fit_seconds:.2f} s, {small.predict_seconds:.3f} s, "
        f"{format_megabytes(small.fit_memory_bytes)}; "
        f"{large.fit_seconds / small.fit_seconds:.0f}x, "
        f"{large.predict_seconds / small.predict_seconds:.0f}x, "
        f"{format_megabytes(large.fit_memory_bytes)}"
    )


def benchmark_scaling(generators_by_shape):
    title = "Defaults: fit, predict, extra memory; then their growth at ten times the size"
    print_header(title, *ESTIMATOR_CLASSES)
    for shape, make_dataset in generators_by_shape.items():
        usages_by_method = {method: [] for method in ESTIMATOR_CLASSES}
        for scale in (1, 10):
            X, y, sample_weight = make_dataset(scale)
            for method, estimator_class in ESTIMATOR_CLASSES.items():
                usage = measure_resource_usage(estimator_class(), X, y, sample_weight)
                usages_by_method[method].append(usage)
        print_row(shape.replace("_", " "), *(format_scaling(*usages) for usages in usages_by_method.values()))


def benchmark_exports(directory):
    rng = np.random.default_rng(0)
    print_header("Leaves; seconds", *EXPORT_FORMATS, "report")
    for n_rows in (5_000, 50_000, 200_000):
        X = pd.DataFrame(rng.random((n_rows, 8)))
        y = rng.integers(0, 2, n_rows)
        tree = cw.TreeClassifier(pruning="none", criterion="gini").fit(X, y)
        operations = [partial(tree.export, export_format) for export_format in EXPORT_FORMATS]
        operations.append(partial(tree.report, directory / "report.html", X, y))
        print_row(f"{tree.get_n_leaves():,}", *(f"{time_briefly(operation):.2f}" for operation in operations))


def benchmark_cross_validation(data_path):
    table = pl.read_parquet(data_path)
    clearwood_seconds = time_briefly(partial(cw.compare, [cw.TreeClassifier()], table, "class"))
    X = encode_ordinal(table.drop("class"))
    y = table["class"].to_numpy()
    sklearn_seconds = time_briefly(partial(cross_val_score, DecisionTreeClassifier(), X, y, cv=10))
    print_header("Ten folds of Adult", "compare", "cross_val_score")
    print_row("one tree", f"{clearwood_seconds:.2f} s", format_with_ratio(sklearn_seconds, clearwood_seconds))


def benchmark_exports_and_cross_validation(directory):
    benchmark_exports(directory)
    if ADULT_PATH.exists():
        benchmark_cross_validation(ADULT_PATH)


def compile_kernels():
    """Run each learner on a few rows of most shapes, so that no timing includes JIT compilation."""
    for estimator_class in ESTIMATOR_CLASSES.values():
        for shape, make_dataset in GENERATORS_BY_SHAPE.items():
            if shape in ("tiny", "wide"):
                continue
            X, y, sample_weight = (None if data is None else data[:3000] for data in make_dataset(scale=1))
            estimator_class().fit(X, y, sample_weight).explain(X)


def select_by_name(items_by_name, requested_names):
    """Return the entries whose key is in `requested_names`, in their original order, or all if none is."""
    selected = {name: item for name, item in items_by_name.items() if name in requested_names}
    return selected or items_by_name


def main():
    requested_names = sys.argv[1:]
    generators_by_shape = select_by_name(GENERATORS_BY_SHAPE, requested_names)
    warnings.simplefilter("ignore")
    compile_kernels()
    with tempfile.TemporaryDirectory() as directory:
        sections = {
            "inputs": partial(benchmark_input_types, Path(directory)),
            "shapes": partial(benchmark_shapes, generators_by_shape),
            "growth": partial(benchmark_scaling, generators_by_shape),
            "exports": partial(benchmark_exports_and_cross_validation, Path(directory)),
        }
        for run_section in select_by_name(sections, requested_names).values():
            run_section()


if __name__ == "__main__":
    main()
