"""Which memory a request is held against, with a mock for the device."""

from unittest import mock

import jax
import pytest

from deluca_lite.core import cgroups, memory

GIB = 2**30


def machine(monkeypatch, host, statistics):
    device = mock.Mock(memory_stats=lambda: statistics)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    monkeypatch.setattr(cgroups, "memory_limit", lambda: host)


@pytest.mark.parametrize(("host", "gpu", "fits_on_host"), [(2, 1, True), (1, 80, False)])
def test_a_gpu_and_its_host_each_have_their_own_limit(monkeypatch, host, gpu, fits_on_host):
    machine(monkeypatch, host * GIB, {"bytes_limit": gpu * GIB})
    memory.require(GIB, "This", "", on_host=fits_on_host)
    with pytest.raises(MemoryError, match=r"there are 1\.0 GiB"):
        memory.require(GIB, "This", "", on_host=not fits_on_host)


def test_a_cpu_has_the_limit_of_its_host(monkeypatch):
    machine(monkeypatch, GIB, None)
    assert memory.capacity() == GIB
