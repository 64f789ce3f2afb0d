"""Objects that are derived from a model's tree, and take longer to make than a small table to predict."""

from collections.abc import Callable, Hashable
from weakref import WeakKeyDictionary

from clearwood.learners.base import Model
from clearwood.tree.nodes import Tree


class TreeCache[Value]:
    """Holds the latest value for each live model. A value must not refer to its model."""

    def __init__(self) -> None:
        self._entries: WeakKeyDictionary[Model, tuple[Tree | None, Hashable, Value]] = WeakKeyDictionary()

    def get_value(self, model: Model, make_value: Callable[[], Value], options: Hashable = None) -> Value:
        """Call `make_value` only if `options` or the tree of `model`, which may still learn, has changed."""
        tree = model.tree_view
        entry = self._entries.get(model)
        if entry is None or entry[0] is not tree or entry[1] != options:
            entry = tree, options, make_value()
            self._entries[model] = entry
        return entry[2]
