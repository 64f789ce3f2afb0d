"""Type aliases for NumPy data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
# In a kernel, np.int64(1) keeps Numba from compiling the callee again for the constant.
type Integer = int | np.integer[Any]
# One element of a structured array. Kernels receive it by reference.
type Record = Any
# In a kernel, an unsigned index avoids Numba's check for a negative index.
to_unsigned = np.uint64


def sum_rows(counts: Array) -> Array:
    """Return `counts.sum(axis=1)` for integers, several times as fast if the rows are short."""
    return np.einsum("ij->i", counts)
