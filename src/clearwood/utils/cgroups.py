"""Reading the memory and CPU limits of the Linux control groups (cgroups) that this process is in."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP_FILE = Path("/proc/self/cgroup")
# For versions 2 and 1: the limit, the usage, and the statistic of cached files that can be reclaimed.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


@cache
def list_cgroup_directories(controller: str) -> list[Path]:
    """Return this process's cgroup and its ancestors, since systemd and Slurm may limit any of them."""
    directories = []
    with suppress(OSError):
        for line in MEMBERSHIP_FILE.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                relative_path = PurePosixPath(path.lstrip("/"))
                mount = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
                directories += [mount / ancestor for ancestor in (relative_path, *relative_path.parents)]
    return [directory for directory in directories if directory.is_dir()]


def list_free_memory() -> list[int]:
    """Return the bytes that are still free under each memory limit."""
    free_bytes = []
    for directory in list_cgroup_directories("memory"):
        for limit_file, usage_file, cache_key in _MEMORY_FILES:
            with suppress(OSError, ValueError, KeyError):  # The other version's files, or no limit.
                limit = int((directory / limit_file).read_text())
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                usage = int((directory / usage_file).read_text()) - int(statistics[cache_key])
                free_bytes.append(limit - usage)
    return free_bytes


@cache
def list_cpu_quotas() -> list[int]:
    """Return each CPU quota in cores, rounded up."""
    quotas = []
    for directory in list_cgroup_directories("cpu"):
        for file_names in _CPU_FILES:
            with suppress(OSError, ValueError):
                text = " ".join((directory / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas
