"""The class counts of some rows at each node of a fixed tree."""

from clearwood.data.schema import Schema
from clearwood.data.table import TrainingData
from clearwood.learners.batch.pruning import sum_leaf_counts
from clearwood.tree.nodes import TreeStructure
from clearwood.tree.predictor import TreePredictor
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads


class NodeCounter:
    def __init__(self, structure: TreeStructure, schema: Schema) -> None:
        self._predictor = TreePredictor(structure, schema)
        self._left = structure.left

    def count_classes(
        self, data: TrainingData, threads: Threads | None = None, roots: Array | int = 0
    ) -> Array:
        """Return int64 (nodes, classes), with each row starting at its node in `roots`.

        Without `threads`, it runs on the caller's thread.
        """
        leaves = self._predictor.find_leaves(data.table, threads or Threads(1), roots)
        return sum_leaf_counts(self._left, data.count_classes(leaves, len(self._left)))
