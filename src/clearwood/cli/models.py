"""Loading the model that a command applies to a table."""

from clearwood.data.metadata import HandleUnknown
from clearwood.learners.base import Model
from clearwood.serialization.model_file import load_model
from clearwood.utils.jit_deferral import deferral
from clearwood.utils.stores.paths import AnyPath

# Interpreting this many steps takes about as long as importing Numba and loading a kernel. A row takes one
# step for each level of the tree, and one for each column that the tree uses.
_MAX_INTERPRETED_STEPS = 60_000


def load_models(*paths: AnyPath, handle_unknown: HandleUnknown | None = None) -> list[Model]:
    """Load the models in `paths`. If all are batch trees, a small table will run interpreted kernels."""
    models = [load_model(path) for path in paths]
    if handle_unknown:
        for model in models:
            model.set_handle_unknown(handle_unknown)
    if all(model.learner_name == "tree" for model in models):
        deferral.allow_interpretation(_MAX_INTERPRETED_STEPS, max(map(_count_steps_per_row, models)))
    return models


def _count_steps_per_row(model: Model) -> int:
    assert model.tree_view is not None
    return 1 + model.tree_view.compute_depth() + len(model.used_feature_indices)
