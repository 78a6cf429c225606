"""Runs benchmark workers in turn, each peer in a virtual environment of its own.

A worker is a script that prepares its work, warms it up and calls `serve`. All workers of a
comparison stay alive and are timed alternately, so that a noisy machine slows them alike.
"""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent


def _jax_for(peer: str) -> str:
    """This environment's JAX, with its CUDA plugin if it has one, as far as gymnax allows."""
    pin = "" if peer == "gymnax" else f"=={version('jax')}"
    plugins = [cuda for cuda in ("cuda12", "cuda13") if find_spec(f"jax_{cuda}_plugin")]
    return f"jax[{plugins[-1]}]{pin}" if plugins else f"jax{pin}"


# The peers need versions that rule out one another's. gymnax 1.1.0 also rules out Python 3.15, and
# holds JAX at 0.11.
REQUIREMENTS = {
    "gymnax": ["gymnax==1.1.0", "evosax", "jax"],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9", "jax"],
    "sb3": ["stable-baselines3"],
}


class Worker(NamedTuple):
    script: str
    arguments: Sequence[Any] = ()
    peer: str | None = None
    """A key of REQUIREMENTS, or None for this environment."""
    variables: Mapping[str, str] = {}


class Timing(NamedTuple):
    rate: float
    """The median, in steps a second."""
    compile_seconds: float


def python_for(peer: str | None) -> str:
    if peer is None:
        return sys.executable
    folder = HERE.parent / f".venv-{peer}"
    python, stamp = folder / "bin" / "python", folder / "requirements.json"
    wanted = [_jax_for(peer) if name == "jax" else name for name in REQUIREMENTS[peer]]
    setup = [sys.version, *wanted]  # another Python may get other builds, as of PyTorch
    if not stamp.exists() or json.loads(stamp.read_text()) != setup:
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *wanted], check=True)
        stamp.write_text(json.dumps(setup))
    return str(python)


def serve(work: Callable[[int], float], prepare: Callable[[], None] = lambda: None) -> None:
    """In a worker: time `work(seed)`, which returns its steps, once for each line of input."""

    def timed(seed: int) -> dict[str, float]:
        prepare()
        start = time.perf_counter()
        steps = work(seed)
        return {"steps": float(steps), "seconds": time.perf_counter() - start}

    if jax := sys.modules.get("jax"):  # starting a device is not compilation, on either side
        jax.device_put(0).block_until_ready()
    print("RESULT", json.dumps(timed(0)), flush=True)
    for line in sys.stdin:
        print("RESULT", json.dumps(timed(int(line))), flush=True)


@contextlib.contextmanager
def _running(worker: Worker) -> Iterator[Any]:
    command = [python_for(worker.peer), HERE / worker.script, *map(str, worker.arguments)]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", **worker.variables}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def at_once(worker: Worker, copies: int) -> Iterator[Callable[[int], list[float]]]:
    """Gives `work(seed)`, which runs all copies together on seeds of their own, for their steps."""

    def work(seed: int) -> list[float]:
        for own_seed, process in enumerate(processes, seed * copies):
            print(own_seed, file=process.stdin, flush=True)
        return [_result(process)["steps"] for process in processes]

    with contextlib.ExitStack() as alive:
        processes = [alive.enter_context(_running(worker)) for _ in range(copies)]
        for process in processes:
            _result(process)
        yield work


def alternate(workers: Mapping[str, Worker], rounds: int = 7, starts: int = 1) -> dict[str, Timing]:
    """Compile time is the first call's time less the median call's, with no compilation cache.

    A process has only one first call, so each worker is started `starts` times for a median.
    """
    firsts: dict[str, list[float]] = {name: [] for name in workers}
    for name in [*workers] * (starts - 1):
        with _running(workers[name]) as process:
            firsts[name].append(_result(process)["seconds"])
    results: dict[str, list[dict[str, float]]] = {name: [] for name in workers}
    with contextlib.ExitStack() as alive:
        processes = {}
        for name, worker in workers.items():
            processes[name] = alive.enter_context(_running(worker))
            firsts[name].append(_result(processes[name])["seconds"])
        for seed in range(1, rounds + 1):
            for name, process in processes.items():
                print(seed, file=process.stdin, flush=True)
                results[name].append(_result(process))
    return {name: _timing(firsts[name], runs) for name, runs in results.items()}


def _timing(firsts: Sequence[float], runs: Sequence[dict[str, float]]) -> Timing:
    rate = statistics.median(run["steps"] / run["seconds"] for run in runs)
    usual = statistics.median(run["seconds"] for run in runs)
    return Timing(rate, max(statistics.median(firsts) - usual, 0))


class Process(NamedTuple):
    output: str
    seconds: float
    megabytes: int


def run_process(command: Sequence[Any], cache: str | None = None) -> Process:
    """Time a command and take its peak memory. `cache` is a folder for JAX's compilations."""
    variables = {"XDG_CACHE_HOME": cache} if cache else {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables, **pipes) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed.")
    return Process(output, time.perf_counter() - start, usage.ru_maxrss // 1024)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def _result(process: Any) -> dict[str, float]:
    for line in process.stdout:
        if line.startswith("RESULT"):
            return json.loads(line.removeprefix("RESULT"))
    raise RuntimeError(f"The worker {process.args} stopped with the status {process.wait()}.")
