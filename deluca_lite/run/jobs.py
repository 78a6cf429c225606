"""The runs that make up a comparison, and the checkpoints of those that have finished."""

import contextlib
import copy
import json
import re
import time
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from deluca_lite import report
from deluca_lite.core import checkpoint
from deluca_lite.core.agent import Agent
from deluca_lite.core.describing import as_detailed_as
from deluca_lite.core.files import discard_unfinished, require_writable
from deluca_lite.envs.description import Described
from deluca_lite.run.resume import check_identity, identity


class Job(NamedTuple):
    """One seed of one contender."""

    label: str
    agent: Agent
    env: Any
    described: Described
    seed: int

    def first_agent(self) -> Agent:
        """A learner starts afresh."""
        agent = copy.copy(self.agent)
        if agent.learns:
            agent._restart(np.uint32(self.seed))
        return agent

    def pure_agent(self) -> Agent:
        """`first_agent()` without its state."""
        agent = self.agent
        return agent._pure_for(np.uint32(self.seed)) if agent.learns else agent._pure()


class Result(NamedTuple):
    score: float
    curve: report.Curve
    failure: str | None = None
    seconds: float = 0.0
    compile_seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        episodes = (self.curve.returns, self.curve.ended_at, self.curve.lengths)
        return self._asdict() | {"curve": [np.asarray(column).tolist() for column in episodes]}

    @classmethod
    def from_json(cls, fields: dict[str, Any], job: Job) -> Result:
        returns, ended_at, lengths = fields["curve"]
        curve = report.Curve(returns, ended_at, lengths, job.label, job.seed)
        return cls(**fields)._replace(curve=curve)


class Shelf:
    """A folder with a checkpoint for each finished job."""

    def __init__(
        self, folder: Path, steps: int, episodes: int, names: Mapping[str, str] | None = None
    ) -> None:
        self._folder, self._budget = folder, {"budget": {"steps": steps, "episodes": episodes}}
        self._names = names or {}

    def path(self, job: Job) -> Path:
        stem = file_stem(self._names.get(job.label, job.label))
        return self._folder / f"{stem}-seed{job.seed}.safetensors"

    def save(self, job: Job, agent: Agent, result: Result) -> None:
        curve, fields = result.curve, result._replace(curve=None)._asdict()  # type: ignore[arg-type]
        episodes = {name: getattr(curve, name) for name in ("returns", "lengths", "ended_at")}
        notes = self._identity(job) | {"result": fields}
        checkpoint.save(self.path(job), agent, {"episodes": episodes}, notes)

    def load(self, jobs: list[Job], resume: bool) -> list[Result | None]:
        """None for each job that has yet to finish."""
        if resume:
            discard_unfinished(self._folder, {self.path(job).name for job in jobs})
        results = [self._load_one(job, resume) for job in jobs]
        if not all(results):
            require_writable(self._folder)
        return results

    def _load_one(self, job: Job, resume: bool) -> Result | None:
        if not (path := self.path(job)).exists():
            return None
        if not resume:
            raise FileExistsError(
                f"{path} exists already. Pass resume=True to keep finished runs, or another folder."
            )
        file = checkpoint.Checkpoint(path)
        expected = self._identity(job)
        if _had_other_bounds(file, expected, job):
            del expected["agent"]
            warnings.warn(
                f"The agent of {job.label} had other action bounds than its env. Its finished runs "
                f"are kept. To run them again, delete their files in {self._folder}.",
                stacklevel=1,
            )
        check_identity(file, expected)
        curve = [file.tensors[f"run/episodes/{n}"] for n in ("returns", "ended_at", "lengths")]
        return Result.from_json(file.notes["result"] | {"curve": curve}, job)

    def _identity(self, job: Job) -> dict[str, Any]:
        return identity(job.agent, job.described, job.seed) | self._budget


def _had_other_bounds(file: checkpoint.Checkpoint, expected: dict[str, Any], job: Job) -> bool:
    """Some releases' sweeps kept the first env's action space at every point."""
    saved = (file.notes or {}).get("agent")
    given = as_detailed_as(expected["agent"], saved)
    is_fitted = job.agent.action_space == job.described.action_space
    return is_fitted and saved != given and _less_action_space(saved) == _less_action_space(given)


def _less_action_space(described: Any) -> Any:
    if not isinstance(described, dict):
        return described
    return {k: _less_action_space(v) for k, v in described.items() if k != "action_space"}


def file_stem(label: str) -> str:
    name = re.sub(r"[^a-z0-9=.-]+", "_", label.lower()).strip("_.-")[:80]
    if name != label:  # labels that differ must not share a file
        name += f"-{zlib.crc32(label.encode(errors='replace')):08x}"
    return name


def encode(results: list[Result | None]) -> bytes:
    return json.dumps([result and result.to_json() for result in results]).encode()


def decode(data: bytes, jobs: list[Job]) -> list[Result | None]:
    pairs = zip(json.loads(data), jobs, strict=True)
    return [fields and Result.from_json(fields, job) for fields, job in pairs]


@contextlib.contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """Gives a dict that afterwards holds the `seconds` of running and the `compile_seconds`."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **details: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    times: dict[str, float] = {}
    started = time.perf_counter()
    jax.monitoring.register_event_time_span_listener(listen)
    try:
        yield times
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    compiling = reached = 0.0
    for start, end in sorted(spans):  # traces nest
        compiling += max(end - max(start, reached), 0)
        reached = max(reached, end)
    seconds = max(time.perf_counter() - started - compiling, 0)
    times.update(seconds=seconds, compile_seconds=compiling)
