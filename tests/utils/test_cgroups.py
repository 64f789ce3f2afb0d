import pytest

from clearwood.utils import cgroups
from clearwood.utils.memory import measure_available_bytes
from clearwood.utils.threads import count_usable_cores

VERSION_2 = {
    "membership": "0::/slurm/job/step\n",
    "slurm/job/memory.max": "2000",
    "slurm/job/memory.current": "700",
    "slurm/job/memory.stat": "anon 500\ninactive_file 200\n",
    "slurm/job/cpu.max": "50000 100000",
    "slurm/job/step/memory.max": "max",
    "slurm/job/step/cpu.max": "max 100000",
}
VERSION_1 = {
    "membership": "4:memory:/slurm/job/step\n3:cpu,cpuacct:/slurm/job\n",
    "memory/slurm/job/memory.limit_in_bytes": "2000",
    "memory/slurm/job/memory.usage_in_bytes": "700",
    "memory/slurm/job/memory.stat": "total_inactive_file 200\n",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/slurm/job/cpu.cfs_quota_us": "50000",
    "cpu/slurm/job/cpu.cfs_period_us": "100000",
}


@pytest.fixture
def clear_caches():
    cached_functions = (cgroups.list_cgroup_directories, cgroups.list_cpu_quotas)
    for function in cached_functions:
        function.cache_clear()
    yield
    for function in cached_functions:
        function.cache_clear()


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1], ids=["v2", "v1"])
def test_ancestor_cgroup_limits_memory_and_cores(files, tmp_path, monkeypatch, clear_caches):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP_FILE", tmp_path / "membership")
    assert measure_available_bytes() == 1500
    assert count_usable_cores() == 1
