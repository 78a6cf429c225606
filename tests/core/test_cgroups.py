"""The limits of containers and jobs, from files laid out as Linux lays them out."""

import math

import pytest

from deluca_lite.core import cgroups, memory
from deluca_lite.run import devices

LAYOUTS = {
    "a container, version 2": ("0::/", {"memory.max": "4096", "cpu.max": "50000 100000"}),
    "a task of a job that has the limits": (
        "0::/job/step/task",
        {
            "job/memory.max": "4096",
            "job/cpu.max": "100000 200000",
            "job/step/memory.max": "8192",
            "job/step/task/memory.max": "max",
            "job/step/task/cpu.max": "max 100000",
            "other/memory.max": "1024",
        },
    ),
    "a container, version 1, which sees its own group as the root": (
        "5:cpuset:/x\n4:memory:/docker/a:b\n3:cpu,cpuacct:/docker/a:b\n0::/",
        {
            "memory/memory.limit_in_bytes": "4096",
            "cpu,cpuacct/cpu.cfs_quota_us": "50000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
    ),
}


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)

    def lay_out(memberships, files):
        for name, text in (files | {"own": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return lay_out


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_tightest_limit_holds(lay_out, name):
    lay_out(*LAYOUTS[name])
    assert (cgroups.core_limit(), devices.available_cores()) == (0.5, 1)
    assert memory.host_capacity() == 4096


def test_without_limits_or_without_cgroups_nothing_is_limited(lay_out):
    assert cgroups.core_limit() == cgroups.memory_limit() == math.inf
    lay_out("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"})
    assert cgroups.core_limit() == cgroups.memory_limit() == math.inf
