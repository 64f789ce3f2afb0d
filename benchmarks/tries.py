"""Tries against k-NN, LightGBM and FAISS.

    python benchmarks/tries.py [DATA] [SECTION ...]

DATA is the directory of public datasets, which all sections but growth need. The sections are:

    thesis      error on the datasets of the Trie-Class thesis, against the errors that it reports
    others      error on the other datasets, against k-NN and LightGBM
    speed       fitting and prediction time, against exact and approximate neighbor search
    rows        time of predict_one and explain
    growth      fitting time and memory against the row count
"""

import warnings
from functools import partial

import faiss
import lightgbm
import numpy as np
import polars as pl
from measurement import (
    N_THREADS,
    format_megabytes,
    format_with_ratio,
    measure_memory_growth,
    print_header,
    print_row,
    run_sections,
    time_call,
    time_interleaved,
)
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import clearwood as cw

# From Table 5.15 of the thesis.
THESIS_ERROR_PERCENTS = {
    "adult": 10.6,
    "anneal": 2.3,
    "breast-w": 1.5,
    "covertype": 20.5,
    "dermatology": 4.5,
    "german-credit": 25.9,
    "heart-cleveland": 10.8,
    "heart-statlog": 18.8,
    "hypothyroid": 0.7,
    "iris": 2.1,
    "pendigits": 2.4,
    "pima": 18.5,
    "satimage": 10.1,
}
HNSW_N_LINKS = 16
HNSW_EF_SEARCH = 8  # This and HNSW_N_LINKS are chosen for speed.


def load_dataset(path, max_rows=None):
    """Return `X` and `y` for a sample of at most `max_rows` rows, without the classes that have one row."""
    table = pl.read_parquet(path)
    if max_rows and len(table) > max_rows:
        table = table.sample(max_rows, seed=0)
    table = table.filter(pl.len().over("class") > 1)
    return table.drop("class"), table["class"].to_numpy().astype(str)


def encode_one_hot(X_train, X_test):
    """Return both frames as matrices, standardized and one-hot encoded with the statistics of `X_train`."""
    expressions = []
    for column in X_train:
        values = pl.col(column.name)
        if column.dtype.is_numeric():
            standardized = (values - (column.mean() or 0)) / (column.std() or 1)
            expressions.append(standardized.fill_null(0))
        else:
            for category in column.unique().sort():
                expressions.append(values.eq_missing(category).alias(f"{column.name}={category}"))
    return [
        np.ascontiguousarray(frame.select(expressions).cast(pl.Float32).to_numpy())
        for frame in (X_train, X_test)
    ]


def fit_predict_tuned_knn(X_train, y_train, X_test):
    """Predict with k-NN, choosing an odd k and the weighting by leave-one-out accuracy."""
    X_train, X_test = encode_one_hot(X_train, X_test)
    classes, class_indices = np.unique(y_train, return_inverse=True)
    searcher = NearestNeighbors(n_neighbors=min(51, len(X_train) - 1), algorithm="brute").fit(X_train)

    def predict_with_all_candidates(distances, neighbor_indices):
        """Return class indices of shape (n_queries, n_candidates). A candidate is a weighting and a k."""
        uniform_votes = np.eye(len(classes), dtype=np.float32)[class_indices[neighbor_indices]]
        distance_votes = uniform_votes / (distances[:, :, np.newaxis] + 1e-9)
        vote_totals = [votes.cumsum(axis=1)[:, ::2] for votes in (uniform_votes, distance_votes)]
        return np.concatenate(vote_totals, axis=1).argmax(axis=2)

    # Without an argument, kneighbors excludes each training row from its own neighbors.
    is_correct = predict_with_all_candidates(*searcher.kneighbors()) == class_indices[:, np.newaxis]
    best_candidate = is_correct.sum(axis=0).argmax()
    return classes[predict_with_all_candidates(*searcher.kneighbors(X_test))[:, best_candidate]]


def fit_predict_lightgbm(X_train, y_train, X_test):
    category_codes = [
        pl.col(column.name).cast(pl.Enum(column.drop_nulls().unique().sort()), strict=False).to_physical()
        for column in X_train
        if column.dtype == pl.String
    ]
    categorical_indices = [index for index, dtype in enumerate(X_train.dtypes) if dtype == pl.String]
    X_train, X_test = (
        frame.with_columns(category_codes).cast(pl.Float64).to_numpy() for frame in (X_train, X_test)
    )
    model = lightgbm.LGBMClassifier(verbose=-1, n_jobs=N_THREADS)
    return model.fit(X_train, y_train, categorical_feature=categorical_indices).predict(X_test)


def fit_predict_trie(X_train, y_train, X_test, variant="auto"):
    return cw.TrieClassifier(variant=variant).fit(X_train, y_train).predict(X_test)


def compute_error_percents(path, fit_predict_functions, *, max_rows, n_splits):
    """Return the mean error of each of `fit_predict_functions`, over `n_splits` stratified 60/40 splits."""
    X, y = load_dataset(path, max_rows)
    splits = list(StratifiedShuffleSplit(n_splits, test_size=0.4, random_state=0).split(y, y))
    mean_errors = []
    for fit_predict in fit_predict_functions:
        split_errors = []
        for train_indices, test_indices in splits:
            y_pred = fit_predict(X[train_indices], y[train_indices], X[test_indices])
            split_errors.append(100 * (y_pred != y[test_indices]).mean())
        mean_errors.append(np.mean(split_errors))
    return mean_errors


def print_errors(title, errors, n_decimals=1):
    print_row(title, *(f"{error:.{n_decimals}f}" for error in errors))


def benchmark_thesis_datasets(data_directory):
    print_header("Error, %", "Thesis", "Published", "Default")
    fit_predict_functions = (partial(fit_predict_trie, variant="published"), fit_predict_trie)
    errors_by_dataset = []
    for name, thesis_error in THESIS_ERROR_PERCENTS.items():
        path = data_directory / f"thesis/{name}.parquet"
        trie_errors = compute_error_percents(path, fit_predict_functions, max_rows=56_800, n_splits=10)
        errors = [thesis_error, *trie_errors]
        print_errors(name, errors)
        errors_by_dataset.append(errors)
    print_errors("Mean", np.mean(errors_by_dataset, axis=0), n_decimals=2)


def benchmark_other_datasets(data_directory):
    print_header("Error, %", "Default", "Tuned k-NN", "LightGBM")
    fit_predict_functions = (fit_predict_trie, fit_predict_tuned_knn, fit_predict_lightgbm)
    errors_by_dataset = []
    for path in sorted([*data_directory.glob("more/*.parquet"), *data_directory.glob("statlog/*.parquet")]):
        errors = compute_error_percents(path, fit_predict_functions, max_rows=20_000, n_splits=3)
        print_errors(path.stem, errors)
        errors_by_dataset.append(errors)
    print_errors("Mean", np.mean(errors_by_dataset, axis=0), n_decimals=2)


def time_exact_knn(X_train, y_train, X_test, n_queries=2000):
    """Return the microseconds per query of the faster of scikit-learn's brute-force and k-d tree search."""
    durations = []
    for algorithm in ("brute", "kd_tree"):
        model = KNeighborsClassifier(algorithm=algorithm, n_jobs=N_THREADS).fit(X_train, y_train)
        durations.append(time_call(partial(model.predict, X_test[:n_queries]), n_repeats=3))
    return 1e6 * min(durations) / n_queries


def print_speed_row(path, n_train_rows):
    """Train on `n_train_rows` random rows of the dataset at `path`, and predict at most 20,000 others."""
    X, y = load_dataset(path)
    order = np.random.default_rng(0).permutation(len(y))
    train_indices = order[:n_train_rows]
    test_indices = order[n_train_rows:][:20_000]
    X_train, y_train = X[train_indices], y[train_indices]
    X_test, y_test = X[test_indices], y[test_indices]
    X_train_encoded, X_test_encoded = encode_one_hot(X_train, X_test)

    trie = cw.TrieClassifier(n_jobs=N_THREADS)
    trie_fit_seconds = time_call(lambda: trie.fit(X_train, y[train_indices]), n_repeats=3)
    trie_error = (trie.predict(X_test) != y_test).mean()

    knn_microseconds = time_exact_knn(X_train_encoded, y_train, X_test_encoded)

    classes, class_indices = np.unique(y_train, return_inverse=True)
    hnsw_index = faiss.IndexHNSWFlat(X_train_encoded.shape[1], HNSW_N_LINKS)
    hnsw_index.hnsw.efSearch = HNSW_EF_SEARCH
    hnsw_build_seconds = time_call(partial(hnsw_index.add, X_train_encoded), n_repeats=1)

    def predict_with_hnsw():
        _, neighbor_indices = hnsw_index.search(X_test_encoded, k=5)
        vote_totals = np.eye(len(classes))[class_indices[neighbor_indices]].sum(axis=1)
        return classes[vote_totals.argmax(axis=1)]

    durations = time_interleaved(partial(trie.predict, X_test), predict_with_hnsw)
    trie_microseconds, hnsw_microseconds = (1e6 * seconds / len(y_test) for seconds in durations)
    hnsw_error = (predict_with_hnsw() != y_test).mean()
    print_row(
        f"{path.stem}, {n_train_rows:,}",
        f"{trie_microseconds:.2f} µs",
        format_with_ratio(knn_microseconds, trie_microseconds, "µs"),
        format_with_ratio(hnsw_microseconds, trie_microseconds, "µs"),
        f"{trie_error:.1%} / {hnsw_error:.1%}",
        f"{trie_fit_seconds:.2f} s",
        format_with_ratio(hnsw_build_seconds, trie_fit_seconds),
    )


def benchmark_speed(data_directory):
    print_header("Training rows", "predict", "scikit-learn", "HNSW", "error / HNSW's", "fit", "HNSW")
    faiss.omp_set_num_threads(N_THREADS)
    print_speed_row(data_directory / "thesis/adult.parquet", n_train_rows=29_305)
    print_speed_row(data_directory / "thesis/covertype.parquet", n_train_rows=500_000)


def print_single_row_speed(path, n_queries=500):
    """Train on at most 30,000 rows of the dataset at `path`, and predict and explain `n_queries` others."""
    X, y = load_dataset(path, max_rows=30_000)
    trie = cw.TrieClassifier().fit(X[n_queries:], y[n_queries:])
    queries = X[:n_queries]
    rows = queries.to_dicts()
    durations = time_interleaved(
        lambda: [trie.predict_one(row) for row in rows],
        lambda: list(trie.explain(queries)),
        lambda: [str(explanation) for explanation in trie.explain(queries)],
        lambda: [list(explanation.cases) for explanation in trie.explain(queries)],
        lambda: [trie.explain(row) for row in rows],
        timeout_seconds=2,
    )
    print_row(path.stem, *(f"{1e6 * seconds / n_queries:.0f}" for seconds in durations))


def benchmark_single_row_speed(data_directory):
    print_header("µs per row", "predict_one", "explain", "with its text", "with all cases", "explain(dict)")
    for name in ("adult", "covertype"):
        print_single_row_speed(data_directory / f"thesis/{name}.parquet")


def fit_trie(X, y):
    cw.TrieClassifier().fit(X, y)


def benchmark_scaling():
    print_header("Agrawal F7", "fit", "extra memory")
    for n_rows in (500_000, 1_500_000, 5_000_000):
        fit = partial(fit_trie, *cw.datasets.agrawal(n_rows, function=7))
        memory_bytes = measure_memory_growth(fit)
        fit_seconds = time_call(fit, n_repeats=2)
        print_row(f"{n_rows:,}", f"{fit_seconds:.2f} s", format_megabytes(memory_bytes))


def compile_kernels():
    X_test, _ = cw.datasets.agrawal(10)
    cw.TrieClassifier().fit(*cw.datasets.agrawal(1000)).predict(X_test)


def main():
    warnings.simplefilter("ignore")
    compile_kernels()
    data_sections = {
        "thesis": benchmark_thesis_datasets,
        "others": benchmark_other_datasets,
        "speed": benchmark_speed,
        "rows": benchmark_single_row_speed,
    }
    run_sections({"growth": benchmark_scaling}, data_sections)


if __name__ == "__main__":
    main()
