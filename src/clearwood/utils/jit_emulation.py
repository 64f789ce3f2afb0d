"""Running a kernel as plain Python with Numba's integer semantics, for coverage and debuggers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np


class _WideningArray(np.ndarray):
    """Returns built-in integers, since Numba widens small integers in arithmetic and NumPy does not."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return item.item() if isinstance(item, np.integer) and item.itemsize < 8 else item


def _to_kernel_argument(value: Any) -> Any:
    if type(value) is int:
        return np.int64(value) if value < 2**63 else np.uint64(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.itemsize < 8:
        return value.view(_WideningArray)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_to_kernel_argument, value))
    return value


def _to_builtin(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_to_builtin, value))
    return value.item() if isinstance(value, np.number | np.bool_) else value


def emulate_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that integers overflow silently, and results are built-in numbers."""

    @wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Any:
        keywords = {name: _to_kernel_argument(value) for name, value in kwargs.items()}
        with np.errstate(all="ignore"):
            return _to_builtin(function(*map(_to_kernel_argument, args), **keywords))

    return call_function
