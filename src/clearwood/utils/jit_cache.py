"""Loading a cached kernel without preparing Numba's compiler."""

from typing import Any

from numba.core.caching import FunctionCache


class KernelCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """As Numba's, but without `target_context.refresh()`, which a compilation calls anyway.

        It imports all of Numba's implementations and SciPy's BLAS, and starts the runtime for reference
        counting. That is a fifth of a short command, and a compiled kernel needs none of it.
        """
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)
        return None
