"""The harness of the benchmarks, with a worker that reports set figures in place of timings."""

import importlib
import sys

import pytest
from support import ROOT

WORKER = """
import json, os, sys
from pathlib import Path

def report(seconds):
    steps = 6e6 if "ours" in sys.argv else 2e6
    print("RESULT", json.dumps({"steps": steps, "seconds": seconds}), flush=True)

log = Path(__file__).with_name(sys.argv[2])
earlier = log.read_text().split() if log.exists() else []
log.write_text(" ".join([*earlier, os.environ.get("JAX_PLATFORMS", "any")]))
report([9, 5, 3][len(earlier)])
for line in sys.stdin:
    report(2)
"""


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    module = importlib.import_module("peers")
    monkeypatch.setattr(module, "python_for", lambda peer: sys.executable)
    return module


@pytest.fixture
def script(tmp_path):
    (path := tmp_path / "worker.py").write_text(WORKER)
    return path


def test_compile_time_is_the_median_of_the_starts(peers, script):
    timings = peers.alternate({"ours": peers.Worker(script, ["worker", "ours"])}, starts=3)
    assert timings == {"ours": (3e6, 5 - 2)}


def test_the_gpu_benchmark_puts_both_sides_on_the_gpu(peers, script, monkeypatch):
    gpu_speed = importlib.import_module("gpu_speed")
    monkeypatch.setattr(gpu_speed, "tasks", lambda: [("A task", script, "rejax", ())])
    assert list(gpu_speed.rows()) == [("A task", "rejax", "3", "1", "3.0×", "7.0, 7.0")]
    assert [script.with_name(side).read_text() for side in ("ours", "rejax")] == ["cuda"] * 2
