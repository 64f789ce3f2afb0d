"""Deferring the import of Numba, which takes longer than interpreting the kernels on a small table.

The state belongs to the process, so only the command line defers. Everywhere else, a decorator of `jit.py`
other than `jitable` returns Numba's own object.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import RLock
from typing import Any


@dataclass
class Deferral:
    is_active: bool = False  # True from `start` until the first function is compiled
    remaining_steps: int = -1  # Kernels are interpreted while this is at least 0.
    steps_per_row: int = 0
    _callbacks: list[Callable[[], object]] = field(default_factory=list)
    _lock: RLock = field(default_factory=RLock)

    def start(self) -> None:
        """Defer the functions that are decorated from now on."""
        self.is_active = True

    def allow_interpretation(self, max_steps: int, steps_per_row: int) -> None:
        """Interpret the deferred kernels until more than `max_steps` have been announced."""
        self.remaining_steps = max_steps
        self.steps_per_row = steps_per_row

    def add_steps(self, n_steps: int) -> None:
        """Announce work before a kernel does it. A step is one value that the kernel reads."""
        self.remaining_steps -= n_steps

    def add_rows(self, n_rows: int) -> None:
        self.add_steps(n_rows * self.steps_per_row)

    @property
    def is_interpreting(self) -> bool:
        return self.is_active and self.remaining_steps >= 0

    @contextmanager
    def call_at_end(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback` if the deferral ends inside this context, or at once if it is not active."""
        if not self.is_active:
            callback()
        self._callbacks.append(callback)
        try:
            yield
        finally:
            self._callbacks.remove(callback)

    def end(self) -> None:
        with self._lock:
            if self.is_active:
                self.is_active = False
                for callback in self._callbacks:
                    callback()


deferral = Deferral()


class DeferredFunction:
    """Is `interpreted` when Python calls it, and the result of `make_compiled` in compiled code."""

    def __init__(self, interpreted: Callable[..., Any], make_compiled: Callable[[], Any]) -> None:
        self._interpreted = interpreted
        self._make_compiled = make_compiled
        self._compiled: Any = None
        self._lock = RLock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._interpreted(*args, **kwargs)

    @property
    def compiled(self) -> Any:
        with self._lock:
            if self._compiled is None:
                deferral.end()
                self._compiled = self._make_compiled()
        return self._compiled

    @property
    def _numba_type_(self) -> Any:
        """The type that Numba gives this object where a kernel refers to it."""
        from numba.core.registry import cpu_target

        compiled = self.compiled
        cpu_target.typing_context.refresh()  # An intrinsic registers its type when it is created.
        return cpu_target.typing_context.resolve_value_type(compiled)


class DeferredKernel(DeferredFunction):
    """An entry point. Only these switch to compiled code, so a running kernel stays interpreted."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self._interpreted if deferral.is_interpreting else self.compiled)(*args, **kwargs)
