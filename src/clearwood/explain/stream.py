"""The decision path and the naive Bayes evidence behind a stream tree's prediction."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clearwood.data.table import EncodedTable
from clearwood.explain.decisions import describe_decision
from clearwood.explain.explanations import Explanation, PathExplanation
from clearwood.explain.tree import PathDescriber
from clearwood.learners.stream.likelihood_ratios import compute_likelihood_ratios
from clearwood.learners.stream.model import StreamModel
from clearwood.utils.threads import Threads


def make_explainer(
    model: StreamModel, table: EncodedTable, get_values: Callable[[int], dict[str, Any]], threads: Threads
) -> Callable[[int], Explanation]:
    """Return a function from the index of a row of `table` to its explanation.

    The tree may continue to learn, so all that the explanations need is computed now.
    """
    class_indices, probabilities, leaves = model.compute_outputs(
        table, ["decision", "probabilities", "leaf"], threads
    )
    snapshot = model.snapshot.model
    schema = snapshot.schema
    describer = PathDescriber(snapshot)
    parameters = dict(model.parameters)
    leaf_descriptions = {
        leaf: leaf_model.describe_in_full() for leaf, leaf_model in model.leaf_models.items()
    }
    is_predicted = np.arange(probabilities.shape[1]) == class_indices[:, None]
    runner_up_indices = np.argmax(np.where(is_predicted, -1, probabilities), axis=1)
    ratios = compute_likelihood_ratios(
        model.online_tree,
        columns={index: table.get_column(index) for index in model.used_feature_indices},
        leaves=leaves,
        class_pairs=np.column_stack((class_indices, runner_up_indices)),
    )

    def explain_row(row: int) -> Explanation:
        decision = describe_decision(
            schema, parameters, snapshot.positive_class_index, probabilities[row], int(class_indices[row])
        )
        leaf = int(leaves[row])
        path = describer.describe_path(leaf, int(class_indices[row]), get_values(row))
        columns_by_effect = np.argsort(-np.abs(np.log(ratios[row])), kind="stable").tolist()
        evidence = {
            schema.names[column]: float(ratios[row, column])
            for column in columns_by_effect
            if ratios[row, column] != 1
        }
        runner_up = schema.target.categories[runner_up_indices[row]] if evidence else None
        return PathExplanation(
            *decision, **path, leaf_model=leaf_descriptions.get(leaf), evidence=evidence, runner_up=runner_up
        )

    return explain_row
