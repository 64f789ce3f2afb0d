"""What a fit may use. None of it changes a batch tree or a trie."""

import os
from dataclasses import dataclass, field
from typing import Any

from clearwood.utils.memory import parse_size
from clearwood.utils.progress import Progress


@dataclass(frozen=True, kw_only=True)
class Resources:
    n_jobs: int | None = None
    memory_limit: str | int | None = None
    limits_entire_process: bool = False  # and not only its growth during the call
    work_dir: str | os.PathLike[str] | None = None
    client: Any = None  # a distributed.Client
    progress: Progress = field(default_factory=Progress)

    @property
    def limit_bytes(self) -> int | None:
        return None if self.memory_limit is None else parse_size(self.memory_limit)
