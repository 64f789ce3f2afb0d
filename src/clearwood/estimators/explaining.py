"""The methods of the tree estimators that give reason codes, SHAP values and rules."""

from typing import TYPE_CHECKING, Any

import polars as pl

from clearwood.estimators.conventions import flatten_target
from clearwood.estimators.locking import Lockable, hold_lock
from clearwood.explain.rule_table import RuleOptions, build_rule_table
from clearwood.export.models import require_tree
from clearwood.learners.base import Model
from clearwood.tree.expected_values import compute_expected_values
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress


class TreeExplanationMixin(Lockable):
    n_jobs: int | None

    if TYPE_CHECKING:

        def _get_fitted_model(self) -> Model: ...

    @hold_lock
    def get_reason_codes(self, X: Any, n_reasons: int = 4) -> pl.DataFrame:
        """List, for each row, the conditions on its path that raised the probability of the positive class.

        The conditions on one column are merged, and the largest net increase comes first. With more than
        two classes, the reasons are for the row's predicted class.

        Parameters
        ----------
        X : table
            As in `predict`.
        n_reasons : int, default=4
            The maximum number of reasons for a row.

        Returns
        -------
        polars.DataFrame of shape (n_rows, n_reasons)
            The string columns `reason_1`, `reason_2` and so on, which are null after a row's last reason.
        """
        from clearwood.explain.reason_codes import compute_reason_codes

        client = getattr(self, "client", None)
        return compute_reason_codes(self._get_fitted_model(), X, n_reasons, self.n_jobs, client)

    @hold_lock
    def compute_shap_values(self, X: Any) -> Array:
        """Compute the exact path-dependent SHAP values of `predict_proba`.

        Parameters
        ----------
        X : table
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_features_in_, n_classes)
            Summed over the columns and added to `expected_value_`, they equal `predict_proba(X)`.
        """
        from clearwood.explain.shap import compute_shap_values

        return compute_shap_values(self._get_fitted_model(), X, self.n_jobs, getattr(self, "client", None))

    @property
    @hold_lock
    def expected_value_(self) -> Array:
        """The base value of SHAP: the leaves' mean probability of each class over the training rows."""
        return compute_expected_values(require_tree(self._get_fitted_model(), "SHAP values"))[0].copy()

    @hold_lock
    def get_rules(
        self,
        X: Any = None,
        y: Any = None,
        *,
        label: Any = None,
        min_precision: float | None = None,
        sample_weight: Any = None,
        dialect: str = "sqlite",
        table: str = "data",
    ) -> pl.DataFrame:
        """List one rule for each leaf, with its SQL `WHERE` clause and its precision, lift and recall.

        Parameters
        ----------
        X, y, sample_weight : optional
            Held-out rows to score the rules on, as in `score`. `y` defaults to the target column of
            training. Without `X`, the scores are those of the training rows.
        label : optional
            The class to score every rule for. By default, each is scored for the class that it predicts.
        min_precision : float, optional
            The minimum precision of the rules to return.
        dialect : str, default="sqlite"
            The SQL dialect, as in `export("sql")`.
        table : str, default="data"
            The table that the clauses will filter. Only MySQL needs it, for columns with a time zone.

        Returns
        -------
        polars.DataFrame
            The columns `leaf`, `condition`, `prediction`, `label`, `rows`, `precision`, `lift`, `recall`,
            `cumulative_recall` and `sql`, sorted by class and then by decreasing precision.
        """
        options = RuleOptions(label=label, min_precision=min_precision, dialect=dialect, table=table)
        y = None if y is None else flatten_target(y)
        model = self._get_fitted_model()
        return build_rule_table(model, X, y, sample_weight, options, self.n_jobs, Progress())
