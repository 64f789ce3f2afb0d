"""Choosing an algorithm by the table's shape, and building its lists in memory. The tree is the same."""

from clearwood.data.table import TrainingData
from clearwood.learners.batch.binned.code_maps import CodeMaps
from clearwood.learners.batch.binned.in_memory import InMemoryBinnedLists
from clearwood.learners.batch.growth import AttributeLists
from clearwood.learners.batch.in_memory import InMemorySizes, SliqLists, SprintLists
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

# Below this, the fixed costs of histograms exceed the sort that they save.
_MIN_ROWS = 50_000
_MIN_ROWS_PER_COLUMN = 100
# Sorted lists are faster for small nodes, by more if there are many classes.
_MIN_ROWS_PER_NODE = 40
_MIN_DEEP_ROWS_PER_CLASS = 75_000
_MIN_DEEP_ROWS_PER_SQUARED_CLASS = 10_000
# A tree that is grown to a number of leaves searches this many nodes for each.
_NODES_PER_LEAF = 4
# Roughly the rows for each node of a tree that has no limits.
_ROWS_PER_DEEP_NODE = 10


def should_use_histograms(plan: TrainingPlan, n_rows: int, n_roots: int = 1) -> bool:
    """Return whether to grow `n_roots` trees on `n_rows` rows in memory with the histogram algorithm."""
    params = plan.params
    if params.algorithm != "auto":
        return params.algorithm == "histogram"
    if n_rows < max(_MIN_ROWS, _MIN_ROWS_PER_COLUMN * plan.n_columns):
        return False
    rows_per_node = max(_ROWS_PER_DEEP_NODE, plan.criterion.min_leaf_count / plan.count_per_row)
    if params.max_depth is not None:
        rows_per_node = max(rows_per_node, n_rows / n_roots * 0.5**params.max_depth)
    if params.max_leaf_nodes and n_roots == 1:
        rows_per_node = max(rows_per_node, n_rows / (_NODES_PER_LEAF * params.max_leaf_nodes))
    # Each node's histogram has a bin for every category, while a list has only the node's rows.
    n_categories = sum(
        len(column.categories) for column in plan.schema.columns if column.column_type == "category"
    )
    if n_categories > 2 * rows_per_node * plan.n_columns:
        return False
    n_classes = len(plan.class_counts)
    min_deep_rows = max(_MIN_DEEP_ROWS_PER_CLASS * n_classes, _MIN_DEEP_ROWS_PER_SQUARED_CLASS * n_classes**2)
    return rows_per_node >= _MIN_ROWS_PER_NODE or n_rows >= min_deep_rows


def build_in_memory_lists(
    data: TrainingData,
    plan: TrainingPlan,
    threads: Threads,
    sizes: InMemorySizes,
    roots: Array | None = None,
    maps: CodeMaps | None = None,
) -> AttributeLists:
    """`roots`, int32 (rows,), assigns the rows to several trees, which are grown together.

    If `data` is part of a table, `maps` and `plan.criterion.has_many_values` are those of the whole table.
    """
    n_roots = 1 if roots is None else int(roots.max()) + 1
    if should_use_histograms(plan, data.table.n_rows, n_roots):
        return InMemoryBinnedLists.from_data(data, plan.criterion, threads, sizes, roots, maps)
    if plan.params.algorithm == "sliq" and roots is None:
        return SliqLists.from_data(data, plan.criterion, threads, sizes)
    return SprintLists.from_data(data, plan.criterion, threads, sizes, roots)
