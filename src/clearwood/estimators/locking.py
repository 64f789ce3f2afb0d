"""Thread safety and fork safety for estimators that learn in place."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, NoReturn, Self, cast

_FORK_TIMEOUT_SECONDS = 2.0


class Lockable:
    """A mixin with a no-op lock: a fitted batch tree is immutable, so threads can use it concurrently."""

    _lock: AbstractContextManager[Any] = nullcontext()


class Locked(Lockable):
    """A mixin that gives each instance a reentrant lock, for the methods decorated with `hold_lock`."""

    def __new__(cls, *_: Any, **__: Any) -> Self:
        instance = super().__new__(cls)
        instance._lock = threading.RLock()
        _LOCKED_ESTIMATORS[id(instance)] = instance
        return instance


def hold_lock[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a method so that it runs under its estimator's lock."""

    @wraps(method)
    def call_locked(self: Lockable, /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return method(self, *args, **kwargs)

    return cast(Method, call_locked)


class _AbandonedLock(AbstractContextManager[None]):
    """Replaces a lock whose owner does not exist in a forked child."""

    def __enter__(self) -> NoReturn:
        raise RuntimeError(
            "This process was forked while another thread was using the model, so its copy may be "
            "inconsistent. Load the model again, or use multiprocessing's 'spawn' start method."
        )

    def __exit__(self, *_: object) -> None:
        pass


_LOCKED_ESTIMATORS: weakref.WeakValueDictionary[int, Locked] = weakref.WeakValueDictionary()
_fork_state = threading.local()  # Its `locks` are those that the forking thread acquired.


def _list_locks() -> list[tuple[Locked, Any]]:
    """Return each estimator whose lock is usable, with that lock."""
    instances = (reference() for reference in _LOCKED_ESTIMATORS.valuerefs())
    return [
        (instance, instance._lock)
        for instance in instances
        if instance is not None and not isinstance(instance._lock, _AbandonedLock)
    ]


def _acquire_locks() -> None:
    """Wait for the calls of other threads to return, so that the child gets consistent models."""
    _fork_state.locks = [lock for _, lock in _list_locks() if lock.acquire(timeout=_FORK_TIMEOUT_SECONDS)]


def _release_locks() -> None:
    while _fork_state.locks:
        _fork_state.locks.pop().release()


def _release_or_abandon_locks() -> None:
    """In a forked child, release the locks acquired before the fork, and replace those that timed out."""
    for instance, lock in _list_locks():
        if lock not in _fork_state.locks:
            instance._lock = _AbandonedLock()
    _release_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_or_abandon_locks
    )
