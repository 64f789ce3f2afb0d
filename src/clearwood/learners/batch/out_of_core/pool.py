"""The driver's interface to its shards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate

from clearwood.learners.batch.out_of_core.shard import Shard


@dataclass(frozen=True)
class ShardCall[Result]:
    """A method of `Shard` with its arguments. It can be pickled."""

    method: Callable[..., Result]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self, shard: Shard) -> Result:
        return self.method(shard, *self.args, **self.kwargs)


def bind_call[**Parameters, Result](
    method: Callable[Concatenate[Shard, Parameters], Result],
    *args: Parameters.args,
    **kwargs: Parameters.kwargs,
) -> ShardCall[Result]:
    """Return a call of `method` whose arguments and result are type-checked."""
    return ShardCall(method, args, kwargs)


class ShardPool(ABC):
    size: int
    # The shard, if there is only one and it is in this process.
    local_shard: Shard | None = None

    @abstractmethod
    def run_each[Result](self, calls: Sequence[ShardCall[Result]]) -> list[Result]:
        """Run `calls[i]` on shard i. There may be fewer calls than shards."""

    def run_on_first[Result](self, call: ShardCall[Result]) -> Result:
        return self.run_each([call])[0]

    def run_on_all[Result](self, call: ShardCall[Result]) -> list[Result]:
        return self.run_each([call] * self.size)

    def run_replayable[Result](self, call: ShardCall[Result]) -> list[Result]:
        """Run a call that changes the state of every shard, so that a rebuilt shard needs it too."""
        return self.run_on_all(call)


class LocalShardPool(ShardPool):
    size = 1

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self.local_shard = shard

    def run_each[Result](self, calls: Sequence[ShardCall[Result]]) -> list[Result]:
        return [call.run(self._shard) for call in calls]
