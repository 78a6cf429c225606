"""Many jobs of one shape on our envs, as the lanes of one vmapped, sharded computation."""

import math
import socket
import time
import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from deluca_lite import report
from deluca_lite.core import keys, lifecycle, memory, sharding
from deluca_lite.core.agent import Agent
from deluca_lite.core.compiling import SHORT_GRAPHS, HastyJit, TunedJit, compile_ahead
from deluca_lite.core.errors import DivergenceError
from deluca_lite.core.rows import take
from deluca_lite.core.tracing import PyTree
from deluca_lite.run import devices, exchange, fused, fused_training
from deluca_lite.run.evaluate import checked_evaluation, run_fused
from deluca_lite.run.jobs import Job, Result
from deluca_lite.run.pacing import Pace
from deluca_lite.run.progress import NO_STEPS, Chunk, divergence_message, joined, schedule_of
from deluca_lite.run.rounds import Carry, envs_at_once

_MOST_ON_A_DEVICE = 256


def shape_of(job: Job) -> Hashable:
    """Equal for jobs that can share a compilation."""
    leaves, structure = jax.tree.flatten((job.agent, job.env._pure()))
    return structure, tuple((np.shape(leaf), jax.dtypes.result_type(leaf)) for leaf in leaves)


def width_for(jobs: Sequence[Job]) -> int:
    """How many of `jobs` run at once: as many as fit in memory, and the same in each batch."""
    size = fused_training.working_size(jobs[0].agent, jobs[0].env)
    count = devices.mesh_for(len(jobs)).size
    tenants = jax.local_device_count() if jax.default_backend() == "cpu" else 1
    memory.require(size * min(count, tenants), f"A run of {jobs[0].label}", memory.SMALLER)
    room = min(memory.capacity(), memory.host_capacity())  # the trained runs come to the host
    fitting = room / 2 / _devices_sharing_memory() / size
    agreed = min(exchange.gather("width", int(np.clip(fitting, 1, _MOST_ON_A_DEVICE))))
    batches = math.ceil(len(jobs) / (count * agreed))
    return count * math.ceil(len(jobs) / (count * batches))


def _devices_sharing_memory() -> int:
    """On CPUs, those of all the processes on this machine."""
    if jax.default_backend() != "cpu":
        return 1
    own = zlib.crc32(socket.gethostname().encode())
    machines = exchange.gather("machine", own)
    return sum(machines[device.process_index] == own for device in jax.devices())


def run_lanes(
    jobs: Sequence[Job],
    width: int,
    steps: int,
    episodes: int,
    show: Callable[[float], None],
    keep_agents: bool,
) -> list[tuple[Agent | None, Result]]:
    """Train and evaluate. `show` gets the jobs' worth of work done so far.

    Without `keep_agents`, None stands for each agent, and what was learned stays on the devices.
    """
    lanes = _Lanes(jobs, width, episodes)
    agents: list[Agent | None] = [job.agent if keep_agents else None for job in jobs]
    if jobs[0].agent.learns:
        carry, totals = lanes.train(steps, show)
        params = carry.params
        if keep_agents:
            learned = exchange.fetch((params, carry.learner))
            agents = [job.first_agent()._trained(*take(learned, i)) for i, job in enumerate(jobs)]
    else:
        params, totals = lanes.stacked([job.agent._params() for job in jobs]), [NO_STEPS] * width
    evaluations = exchange.fetch(_each(*lanes.evaluating(params)))
    return [
        (agents[lane], _result(job, totals[lane], *take(evaluations, lane)))
        for lane, job in enumerate(jobs)
    ]


class _Lanes:
    """A batch of jobs on the devices. `starting` and `evaluating` give arguments for `_each`."""

    def __init__(self, jobs: Sequence[Job], width: int, episodes: int) -> None:
        self._jobs, self._width, self._episodes = jobs, width, episodes
        self._mesh, self._agents = devices.mesh_for(width), [job.pure_agent() for job in jobs]
        self._models = self.stacked(self._agents), self.stacked([job.env._pure() for job in jobs])
        self._group_keys = self.stacked([fused.group_keys(job.seed, episodes) for job in jobs])

    def stacked(self, rows: list[PyTree]) -> PyTree:
        """A row for each lane. Spare lanes repeat the last."""
        padding = rows[-1:] * (self._width - len(rows))
        return devices.put(jax.tree.map(_stack, *rows, *padding), self._mesh)

    def starting(self) -> Any:
        agent_keys = [keys.first_keys(job.seed, "agent") for job in self._jobs]
        train_keys = self.stacked([keys.first_keys(job.seed, "train") for job in self._jobs])
        if jax.default_backend() != "cpu":  # where each seed alone would take milliseconds
            return _drawn_carry, self._mesh, (*self._models, self.stacked(agent_keys), train_keys)
        # Making the agent compiled this draw already, and a CPU has no core to spare for another.
        drawn = self.stacked(list(map(_draw, self._agents, agent_keys, strict=True)))
        return fused_training.first_carry, self._mesh, (*self._models, *drawn, train_keys)

    def evaluating(self, params: PyTree) -> Any:
        agents, envs = self._models
        lanes = (agents, params, envs, self._group_keys)
        return run_fused, self._mesh, lanes, (self._episodes, False)

    def train(self, steps: int, show: Callable[[float], None]) -> tuple[Carry, list[Chunk]]:
        """The last carry, and each job's episodes."""
        agent, starting = self._jobs[0].agent, self.starting()
        # Processes must agree on each budget, and their clocks would not.
        pace = Pace(agent, steps, steady=jax.process_count() > 1)
        static = (None, fused_training.learns_faster_in_turn(agent))
        train_each = _each.for_batch(self._width * envs_at_once(schedule_of(agent)))

        def training(carry: Carry, spent: Any) -> Any:
            budgets = self.stacked([pace.budget(int(used)) for used in spent])
            return fused_training.run_chunk, self._mesh, (*self._models, carry, budgets), static

        if compile_ahead(_hasty_each, *starting):
            shapes = devices.as_if_put(_hasty_each.eval_shape(*starting), self._mesh)
            compile_ahead(train_each, *training(shapes, [0]))
            compile_ahead(_each, *self.evaluating(shapes.params))
        carry, history = _hasty_each(*starting), [[NO_STEPS] for _ in self._jobs]
        while (spent := np.array([_spent(chunks, steps) for chunks in history])).min() < steps:
            show(spent.sum() / steps)
            start = time.perf_counter()
            carry, reports = train_each(*training(carry, spent))
            taken, *_ = reports = exchange.fetch(memory.pinned(reports))
            pace.record(int(taken.max()), time.perf_counter() - start)
            for lane in np.flatnonzero(spent < steps):
                report = take(reports, lane)
                history[lane].append(fused_training.read_report(report, int(spent[lane])))
        return carry, list(map(joined, history))


def _draw(agent: Agent, first_keys: Any) -> tuple[PyTree, PyTree]:
    state = lifecycle.fresh_state(agent, first_keys, agent._gains())
    return state.params, state.learner


def _drawn_carry(agent: Agent, env: Any, agent_keys: Any, train_keys: Any) -> Carry:
    return fused_training.first_carry(agent, env, *_draw(agent, agent_keys), train_keys)


def _over_lanes(function: Callable[..., Any], mesh: Any, lanes: Any, static: Any = ()) -> Any:
    return sharding.spread(jax.vmap(lambda lane: function(*lane, *static)), mesh)(lanes)


_each = TunedJit(_over_lanes, SHORT_GRAPHS, static_argnums=(0, 1, 3))
_hasty_each = HastyJit(_over_lanes, static_argnums=(0, 1, 3))


def _stack(*leaves: Any) -> Any:
    if keys.is_key(leaves[0]):
        return jax.numpy.stack(leaves)
    array = np.stack(leaves)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def _spent(chunks: list[Chunk], steps: int) -> int:
    return chunks[-1].steps if chunks[-1].failed_at is None else steps


def _result(job: Job, total: Chunk, returns: np.ndarray, lengths: np.ndarray) -> Result:
    curve = report.Curve(total.returns, total.ended_at, total.lengths, job.label, job.seed)
    if total.failed_at is not None:
        return Result(math.nan, curve, divergence_message(job.agent, total.failed_at))
    try:
        return Result(checked_evaluation(job.agent, returns, lengths).mean, curve)
    except DivergenceError as error:
        return Result(math.nan, curve, str(error))
