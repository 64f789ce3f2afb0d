"""In-memory batch trees against other libraries: python benchmarks/trees.py [--rows N] [SECTION ...]."""

import argparse
import multiprocessing
import os
from functools import cache, partial
from itertools import product

import baselines
import numpy as np
from measurement import (
    N_THREADS,
    format_megabytes,
    format_with_ratio,
    measure_memory_growth,
    print_header,
    print_row,
    time_interleaved,
)
from synthetic_data import (
    DATASET_NAMES,
    WEAK_SIGNAL_NAMES,
    make_numeric_dataset,
    to_jittered_float64,
    to_mixed_frame,
)

import clearwood as cw

get_cached_dataset = cache(make_numeric_dataset)


def fit_unpruned(X, y, max_depth=10, n_jobs=N_THREADS):
    tree = cw.TreeClassifier(criterion="gini", pruning="none", max_depth=max_depth, n_jobs=n_jobs)
    return tree.fit(X, y)


def predict_each_row(predict, rows):
    for row in rows:
        predict(row)


def time_after_warmup(clearwood_function, *other_functions, timeout_seconds=8.0):
    """Return the median seconds of each function, after one untimed call of `clearwood_function`."""
    clearwood_function()  # start_up.py measures JIT compilation.
    return time_interleaved(clearwood_function, *other_functions, timeout_seconds=timeout_seconds)


def benchmark_unpruned_fit(n_rows, max_depth):
    print_header(f"Gini, unpruned, depth {max_depth or 'unlimited'}", "Clearwood", *baselines.FIT_FUNCTIONS)
    fit_functions = (fit_unpruned, *baselines.FIT_FUNCTIONS.values())
    for name in DATASET_NAMES:
        X, y = get_cached_dataset(name, n_rows)
        clearwood_seconds, *baseline_durations = time_after_warmup(
            *(partial(fit, X, y, max_depth) for fit in fit_functions)
        )
        comparisons = [format_with_ratio(seconds, clearwood_seconds) for seconds in baseline_durations]
        print_row(name, f"{clearwood_seconds:.3f} s", *comparisons)


def benchmark_against_lightgbm(n_rows, names):
    print_header(f"Depth 10, {n_rows:,} rows", "Clearwood", "LightGBM (binned)")
    for name in names:
        X, y = make_numeric_dataset(name, n_rows)
        clearwood_seconds, lightgbm_seconds = time_after_warmup(
            partial(fit_unpruned, X, y, max_depth=10),
            partial(baselines.fit_lightgbm_tree, X, y, max_depth=10),
            timeout_seconds=2e-6 * n_rows + 3,
        )
        print_row(name, f"{clearwood_seconds:.3f} s", format_with_ratio(lightgbm_seconds, clearwood_seconds))


def benchmark_thread_counts(n_rows):
    """Time ten times `n_rows` rows on 1, 2, 4 and more threads, up to the number of cores."""
    print_header(
        f"Depth 10, {10 * n_rows:,} rows", "Threads", "Clearwood", "Speed-up", "LightGBM", "Speed-up"
    )
    thread_counts = [2**power for power in range(os.process_cpu_count().bit_length())]
    for name in DATASET_NAMES[1:]:
        X, y = make_numeric_dataset(name, 10 * n_rows)
        clearwood_durations = time_after_warmup(
            *(partial(fit_unpruned, X, y, 10, count) for count in thread_counts)
        )
        lightgbm_fits = (partial(baselines.fit_lightgbm_tree, X, y, 10, count) for count in thread_counts)
        lightgbm_durations = time_interleaved(*lightgbm_fits, timeout_seconds=3)
        for index, count in enumerate(thread_counts):
            cells = [
                text
                for durations in (clearwood_durations, lightgbm_durations)
                for text in (f"{durations[index]:.2f} s", f"{durations[0] / durations[index]:.2f}x")
            ]
            print_row(name, count, *cells)


def benchmark_default_fit(n_rows):
    print_header("All defaults", "Clearwood", "YDF CART")
    for name in DATASET_NAMES:
        X, y = get_cached_dataset(name, n_rows)
        clearwood_seconds, ydf_seconds = time_after_warmup(
            partial(cw.TreeClassifier(n_jobs=N_THREADS).fit, X, y), partial(baselines.fit_ydf_cart, X, y)
        )
        print_row(name, f"{clearwood_seconds:.3f} s", format_with_ratio(ydf_seconds, clearwood_seconds))


def benchmark_constraints(n_rows):
    """Constrain the three columns that define Agrawal F7, in their true directions."""
    monotonic_cst = {"salary": -1, "commission": -1, "loan": 1}
    print_header("Monotonic constraints", "Without", "With")
    for size, settings in product((n_rows // 100, n_rows), ({}, {"max_leaf_nodes": 16})):
        X, y = cw.datasets.agrawal(size, function=7)
        make_tree = partial(cw.TreeClassifier, n_jobs=N_THREADS, **settings)
        seconds, constrained_seconds = time_after_warmup(
            partial(make_tree().fit, X, y), partial(make_tree(monotonic_cst=monotonic_cst).fit, X, y)
        )
        title = f"{size:,} rows, {settings or 'defaults'}"
        print_row(title, f"{seconds:.3f} s", format_with_ratio(constrained_seconds, seconds))


def benchmark_input_types(n_rows):
    print_header("Depth 10", "float32", "float64", "Polars, text and nulls", "pandas, text and nulls")
    for name in DATASET_NAMES:
        X, y = get_cached_dataset(name, n_rows)
        frame = to_mixed_frame(X)
        inputs = (X, to_jittered_float64(X), frame, frame.to_pandas())
        float32_seconds, *other_durations = time_after_warmup(
            *(partial(fit_unpruned, data, y) for data in inputs)
        )
        comparisons = [format_with_ratio(seconds, float32_seconds) for seconds in other_durations]
        print_row(name, f"{float32_seconds:.3f} s", *comparisons)


def print_memory_row(name, X, y):
    """Print the size of `X`, and the memory growth during each fit as a multiple of that size."""
    fit_functions = (
        partial(fit_unpruned, max_depth=10),
        partial(fit_unpruned, max_depth=None),
        cw.TreeClassifier(n_jobs=N_THREADS).fit,
    )
    for fit in fit_functions:
        fit(X[:20_000], y[:20_000])  # Loads the compiled kernels.
    ratios = [measure_memory_growth(partial(fit, X, y)) / X.nbytes for fit in fit_functions]
    print_row(name, format_megabytes(X.nbytes), *(f"{ratio:.1f}x" for ratio in ratios))


def benchmark_memory(n_rows):
    print_header("Extra memory", "Input", "Depth 10", "No limit", "Defaults")
    spawn_context = multiprocessing.get_context("spawn")
    for name in DATASET_NAMES:
        X, y = get_cached_dataset(name, n_rows)
        # A new process has no freed memory for the fit to reuse.
        process = spawn_context.Process(target=print_memory_row, args=(name, X, y))
        process.start()
        process.join()


def benchmark_prediction(n_rows):
    print_header("Prediction, depth 10", "Batch", "XGBoost", "predict_one", "LightGBM, one row")
    for name in DATASET_NAMES:
        X, y = get_cached_dataset(name, n_rows)
        tree = fit_unpruned(X, y, max_depth=10)
        xgboost_model = baselines.fit_xgboost_tree(X, y, max_depth=10)
        lightgbm_model = baselines.fit_lightgbm_tree(X, y, max_depth=10)

        durations = time_after_warmup(partial(tree.predict, X), partial(xgboost_model.inplace_predict, X))
        batch_nanoseconds, xgboost_nanoseconds = (seconds / n_rows * 1e9 for seconds in durations)

        rows = list(X[:2000])
        one_row_matrices = [row[np.newaxis] for row in rows]
        durations = time_after_warmup(
            partial(predict_each_row, tree.predict_one, rows),
            partial(predict_each_row, partial(lightgbm_model.predict, num_threads=1), one_row_matrices),
        )
        row_microseconds, lightgbm_microseconds = (seconds / len(rows) * 1e6 for seconds in durations)

        print_row(
            name,
            f"{batch_nanoseconds:.1f} ns",
            format_with_ratio(xgboost_nanoseconds, batch_nanoseconds, "ns"),
            f"{row_microseconds:.2f} µs",
            format_with_ratio(lightgbm_microseconds, row_microseconds, "µs"),
        )


def benchmark_one_row_frames(_n_rows):
    print_header("predict on a frame of one row", "pandas", "Polars")
    for function in (2, 7):
        X, y = cw.datasets.agrawal(100_000, function)
        polars_frames = [X[index : index + 1] for index in range(200)]
        tree = fit_unpruned(X, y)
        pandas_frames = [frame.to_pandas() for frame in polars_frames]
        durations = time_after_warmup(
            partial(predict_each_row, tree.predict, pandas_frames),
            partial(predict_each_row, tree.predict, polars_frames),
        )
        texts = [f"{seconds / len(polars_frames) * 1e3:.2f} ms" for seconds in durations]
        print_row(f"Agrawal F{function}", *texts)


SECTIONS = {
    "depth-10": partial(benchmark_unpruned_fit, max_depth=10),
    "unlimited": partial(benchmark_unpruned_fit, max_depth=None),
    "ten-times": lambda n_rows: benchmark_against_lightgbm(10 * n_rows, DATASET_NAMES),
    "weak-signal": partial(benchmark_against_lightgbm, names=WEAK_SIGNAL_NAMES),
    "threads": benchmark_thread_counts,
    "defaults": benchmark_default_fit,
    "constraints": benchmark_constraints,
    "inputs": benchmark_input_types,
    "memory": benchmark_memory,
    "prediction": benchmark_prediction,
    "one-row-frames": benchmark_one_row_frames,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument("--rows", type=int, default=1_000_000)
    args = parser.parse_args()
    for section in args.sections:
        SECTIONS[section](args.rows)


if __name__ == "__main__":
    main()
