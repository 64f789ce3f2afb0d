"""A stack of indices that kernels can use: an int64 array whose first element is the stack's size."""

from collections.abc import Sequence

import numpy as np

from clearwood.utils.arrays import Array
from clearwood.utils.jit import jitable


def make_index_stack(indices: Sequence[int], capacity: int) -> Array:
    """Return a stack that can hold `capacity` indices, with the last of `indices` on top."""
    stack = np.zeros(capacity + 1, np.int64)
    stack[0] = len(indices)
    stack[1 : len(indices) + 1] = indices
    return stack


def list_indices(stack: Array) -> list[int]:
    return stack[1 : stack[0] + 1].tolist()


@jitable
def push_index(stack: Array, index: int) -> None:
    stack[0] += 1
    stack[stack[0]] = index


@jitable
def pop_index(stack: Array) -> int:
    stack[0] -= 1
    return int(stack[stack[0] + 1])
