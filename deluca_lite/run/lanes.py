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
from deluca_lite.core import keys, memory, sharding
from deluca_lite.core.agent import Agent
from deluca_lite.core.compiling import SHORT_GRAPHS, HastyJit, TunedJit, compile_ahead
from deluca_lite.core.errors import DivergenceError
from deluca_lite.core.rows import take
from deluca_lite.core.tracing import PyTree
from deluca_lite.run import devices, exchange, fused, fused_training
from deluca_lite.run.evaluate import checked_evaluation, run_fused
from deluca_lite.run.jobs import Job, Result
from deluca_lite.run.pacing import Pace
from deluca_lite.run.progress import NO_STEPS, Chunk, divergence_message, joined

_MOST_ON_A_DEVICE = 256


def shape_of(job: Job) -> Hashable:
    """Equal for jobs that can share a compilation."""
    leaves, structure = jax.tree.flatten((job.agent, job.env._pure()))
    return structure, tuple(map(np.shape, leaves))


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
    jobs: Sequence[Job], width: int, steps: int, episodes: int, show: Callable[[float], None]
) -> list[tuple[Agent, Result]]:
    """Train and evaluate. `show` gets the jobs' worth of work done so far."""
    mesh = devices.mesh_for(width)
    agents = [job.first_agent() for job in jobs]

    def stacked(rows: list[PyTree]) -> PyTree:
        if jax.default_backend() != "cpu":
            rows = jax.device_get(rows)  # in one wait, where NumPy would take one for each leaf
        return devices.put(jax.tree.map(_stack, *rows, *rows[-1:] * (width - len(rows))), mesh)

    models = stacked([(a._pure(), job.env._pure()) for a, job in zip(agents, jobs, strict=True)])
    group_keys = stacked([fused.group_keys(job.seed, episodes) for job in jobs])
    params = stacked([agent._params() for agent in agents])

    def evaluating(params: PyTree) -> Any:
        return run_fused, mesh, (models[0], params, models[1], group_keys), (episodes, False)

    history = [[NO_STEPS] for _ in jobs]
    if agents[0].learns:
        learner = stacked([agent._state.learner for agent in agents])
        first_keys = stacked([keys.first_keys(job.seed, "train") for job in jobs])
        starting = (fused_training.first_carry, mesh, (*models, params, learner, first_keys))
        compile_ahead(_hasty_each, *starting)
        compile_ahead(_each, *evaluating(params))
        carry = _hasty_each(*starting)
        # Processes must agree on each budget, and their clocks would not.
        pace = Pace(agents[0], steps, steady=jax.process_count() > 1)
        static = (None, fused_training.learns_faster_in_turn(agents[0]))
        while (spent := np.array([_spent(chunks, steps) for chunks in history])).min() < steps:
            show(spent.sum() / steps)
            start = time.perf_counter()
            budgets = stacked([pace.budget(int(used)) for used in spent])
            lanes = (*models, carry, budgets)
            carry, reports = _each(fused_training.run_chunk, mesh, lanes, static)
            taken, *_ = reports = exchange.fetch(reports)
            pace.record(int(taken.max()), time.perf_counter() - start)
            for lane in np.flatnonzero(spent < steps):
                history[lane].append(fused_training.read_report(take(reports, lane), spent[lane]))
        params, learned = carry.params, exchange.fetch((carry.params, carry.learner))
        agents = [agent._trained(*take(learned, lane)) for lane, agent in enumerate(agents)]
    evaluations = exchange.fetch(_each(*evaluating(params)))
    return [
        (agent, _result(job, joined(history[lane]), *take(evaluations, lane)))
        for lane, (job, agent) in enumerate(zip(jobs, agents, strict=True))
    ]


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
