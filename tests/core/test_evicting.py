import math
import sys
from unittest import mock

import jax
import pytest

import deluca_lite as dl
from deluca_lite.core import evicting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory maps")


@pytest.fixture
def clearing(monkeypatch, tmp_path):
    """Stands in for `jax.clear_caches`, which would slow the other tests, under a low limit."""
    (limit := tmp_path / "max_map_count").write_text("10\n")
    monkeypatch.setattr(evicting, "_LIMIT", limit)
    monkeypatch.setattr(evicting, "_counted_at", -math.inf)
    monkeypatch.setattr(evicting, "gc", mock.Mock())
    monkeypatch.setattr(jax, "clear_caches", clear := mock.Mock())
    return clear


@pytest.mark.parametrize(("spare", "calls"), [(1.1, 1), (1.5, 0)])
def test_programs_are_dropped_only_near_the_limit(clearing, spare, calls):
    with open("/proc/self/maps") as maps:
        evicting._LIMIT.write_text(f"{int(spare * len(maps.readlines()))}\n")
    dl.agents.Zero([0, 1])
    assert clearing.call_count == calls


def test_nothing_is_dropped_under_a_trace_or_where_the_limit_is_unknown(clearing):
    jax.eval_shape(evicting.make_room_to_compile)
    evicting._LIMIT.unlink()
    evicting.make_room_to_compile()
    assert not clearing.called
