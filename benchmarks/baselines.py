"""One tree from each competing library, fitted from raw arrays so that timings include data conversion.

The functions that take `max_depth` grow an unpruned tree, and None means no depth limit.
"""

import lightgbm
import xgboost
import ydf
from measurement import N_THREADS
from sklearn.tree import DecisionTreeClassifier

ydf.verbose(0)


def fit_lightgbm_tree(X, y, max_depth, n_threads=N_THREADS):
    params = {
        "objective": "binary",
        "max_depth": max_depth or -1,
        "num_leaves": 2 ** (max_depth or 17),
        "min_data_in_leaf": 1,
        "num_threads": n_threads,
        "verbose": -1,
    }
    return lightgbm.train(params, lightgbm.Dataset(X, y), num_boost_round=1)


def fit_xgboost_tree(X, y, max_depth):
    params = {
        "objective": "binary:logistic",
        "tree_method": "exact",
        "max_depth": max_depth or 1000,
        "min_child_weight": 0,
        "lambda": 0,
        "nthread": N_THREADS,
    }
    return xgboost.train(params, xgboost.DMatrix(X, y, nthread=N_THREADS), num_boost_round=1)


def fit_sklearn_tree(X, y, max_depth):
    return DecisionTreeClassifier(max_depth=max_depth).fit(X, y)


def fit_ydf_cart(X, y, **params):
    """Fit YDF's CART learner, with its defaults except for `params`."""
    columns = {f"x{index}": X[:, index] for index in range(X.shape[1])}
    return ydf.CartLearner(label="y", num_threads=N_THREADS, **params).train({**columns, "y": y})


def fit_ydf_tree(X, y, max_depth):
    ydf_max_depth = max_depth + 1 if max_depth else -1  # In YDF, the root has depth 1.
    return fit_ydf_cart(X, y, max_depth=ydf_max_depth, min_examples=1, validation_ratio=0.0)


FIT_FUNCTIONS = {
    "LightGBM (binned)": fit_lightgbm_tree,
    "XGBoost exact": fit_xgboost_tree,
    "YDF": fit_ydf_tree,
    "scikit-learn": fit_sklearn_tree,
}
