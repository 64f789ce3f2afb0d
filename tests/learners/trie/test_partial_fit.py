"""Adding rows to a fitted trie."""

import numpy as np
import polars as pl
import pytest

import clearwood as cw

X, Y = cw.datasets.agrawal(1100, function=1)
TABLE = X.select("loan", "age", "salary").insert_column(0, Y)


@pytest.mark.parametrize("ignore_features", [[1], [False, True, False, False]])
def test_ignored_positions_refer_to_columns_of_first_fit(ignore_features, tmp_path):
    with pytest.warns(cw.DataNotice):
        cw.TrieClassifier(ignore_features=ignore_features).fit(TABLE[:1000], "class").save(tmp_path / "m")
    added_rows = cw.load(tmp_path / "m").partial_fit(TABLE[1000:], "class").training_rows([1000])
    assert added_rows.to_dicts() == TABLE[1000].select("age", "salary", "class").to_dicts()


@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
def test_probabilities_are_invariant_to_scale_of_relative_weights(first_method):
    def fit_and_predict(scale):
        weights = np.random.default_rng(0).uniform(1, 2, len(Y)) * scale
        trie = getattr(cw.TrieClassifier(), first_method)(X[:1000], Y[:1000], sample_weight=weights[:1000])
        return trie.partial_fit(X[1000:], Y[1000:], sample_weight=weights[1000:]).predict_proba(X[1000:])

    assert fit_and_predict(2**-10) == pytest.approx(fit_and_predict(2**10))


@pytest.mark.parametrize("variant", ["auto", "published"])
def test_lazy_explanations_ignore_later_model_updates(variant):
    trie = cw.TrieClassifier(variant=variant).fit(X[:1000], Y[:1000])
    expected = list(map(str, trie.explain(X[1000:1010])))
    lazy_explanations = trie.explain(X[1000:1010])
    trie.partial_fit(X[1000:], Y[1000:]).set_params(threshold=0.999)
    assert list(map(str, lazy_explanations)) == expected


def test_partial_fit_drops_unlabeled_rows_of_file(tmp_path):
    partly_labeled = TABLE.with_columns(pl.when(pl.int_range(pl.len()) != 1050).then("class").alias("class"))
    partly_labeled[1000:].write_csv(tmp_path / "more.csv")
    trie = cw.TrieClassifier().fit(TABLE[:1000], "class")
    with pytest.warns(cw.DataNotice, match="Left out 1 row"):
        trie.partial_fit(tmp_path / "more.csv", "class")
    assert trie.model_.summarize()["rows"] == 1099
