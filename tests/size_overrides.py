"""Fitting batch trees with internal sizes that the estimator does not expose."""

from clearwood.export.models import export_model
from clearwood.io.dataset import open_dataset
from clearwood.learners.batch.fit import fit
from clearwood.learners.batch.params import TreeParams
from clearwood.learners.resources import Resources


def fit_with_overrides(overrides, X, y, weights=None, *, work_dir=None, client=None, n_jobs=None, **settings):
    """Return the model of a fit with the `SizeOverrides` `overrides`, and `settings` as its `TreeParams`."""
    params = TreeParams(**settings)
    resources = Resources(work_dir=work_dir, client=client, n_jobs=n_jobs)
    with open_dataset(X, y, weights, params.roles) as dataset:
        return fit(dataset, params, resources, overrides)


def fit_json_with_overrides(overrides, X, y, weights=None, **settings):
    return export_model(fit_with_overrides(overrides, X, y, weights, **settings), "json")
