"""Training on our envs, a compiled chunk at a time, for one run or a vmapped batch of runs."""

import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from deluca_lite.core import keys, lifecycle, memory
from deluca_lite.core.compiling import HastyJit, compile_ahead
from deluca_lite.core.schedules import Episodes, Schedule, Steps, Trials
from deluca_lite.core.tracing import (
    PyTree,
    any_in_batch,
    float_dtype,
    is_float,
    select,
    zeros_like,
)
from deluca_lite.core.trajectory import Outcomes
from deluca_lite.run import devices, fused, scalars
from deluca_lite.run.progress import CHUNK_STEPS, Chunk, schedule_of

_NEVER = np.int32(2**31 - 1)
_LONGEST_CHUNK = 2**18
"""Steps between two reports, where few episodes need logging, as in a search."""
_PACED_SECONDS = 0.1
"""What a chunk of a search may take instead, if no callback depends on where it ends."""
_MOST_STEPS = 2**30


class Carry(NamedTuple):
    params: PyTree
    learner: PyTree
    key: jax.Array
    workers: Any
    """`fused.Workers` under the `Steps` schedule, else None."""


class Budget(NamedTuple):
    """A run's steps as a chunk sees them. Totals stay on the host, as they may exceed int32."""

    left: Any
    pause_after: Any
    progress: Any
    progress_per_step: Any


class _Endings(NamedTuple):
    """Slots for episodes. `at` counts steps from the chunk's start, and is 0 in an empty slot."""

    returns: jax.Array
    lengths: jax.Array
    at: jax.Array


class _Round(NamedTuple):
    """The experience for one call of `learn`."""

    experience: Any
    workers: fused.Workers | None
    endings: _Endings
    cost: Any
    failed_at: jax.Array


def budget(spent: int, steps: int) -> Budget:
    pause_after = min(max(steps // 10, 1), _LONGEST_CHUNK)
    number = float_dtype().type
    left = np.int32(min(steps - spent, _MOST_STEPS))
    return Budget(left, np.int32(pause_after), number(spent / steps), number(1 / steps))


def first_carry(agent: Any, env: Any, params: PyTree, learner: PyTree, seed: Any) -> Carry:
    data, key = keys.advance(jax.random.key_data(keys.stream(seed, "train")))
    schedule = schedule_of(agent)
    workers = None
    if isinstance(schedule, Steps):
        workers = fused.start_workers(agent, params, env, key, schedule.num_envs)
    return Carry(params, learner, data, workers)


def _collect(agent: Any, env: Any, carry: Carry, key: jax.Array, mesh: Any = None) -> _Round:
    schedule = schedule_of(agent)
    if isinstance(schedule, Steps):
        workers, batch, tally = fused.run_steps(
            agent, carry.params, env, carry.workers, key, schedule.horizon, True, mesh
        )
        step = jnp.arange(1, schedule.size + 1, dtype=jnp.int32)
        at = jnp.where(batch.done.ravel(), step, 0)
        failed_at = jnp.where(fused.is_sound(batch).ravel(), _NEVER, step).min()
        endings = _Endings(tally.earned.ravel(), tally.length.ravel(), at)
        batch = batch._replace(valid=jnp.ones_like(batch.done))
        return _Round(batch, workers, endings, schedule.size, failed_at)

    if isinstance(schedule, Episodes):
        done = fused.run_episodes(
            agent, carry.params, env, key, schedule.count, True, keep=True, mesh=mesh
        )
        experience: Any = done.batch
    else:

        def try_candidate(index: jax.Array) -> fused.Finished:
            params = scalars.split(agent.candidate(carry.params, carry.learner, index), most_axes=2)
            return fused.run_episodes(agent, params, env, key, schedule.episodes, True, keep=False)

        try_all = devices.spread(jax.vmap(try_candidate, out_axes=1), mesh, out_axes=1)
        done = try_all(jnp.arange(schedule.population, dtype=jnp.int32))
        experience = Outcomes(done.returns.mean(axis=0), done.memory)
    returns, lengths = done.returns.ravel(), done.lengths.ravel()
    at, finite = _ending_steps(lengths), jnp.isfinite(returns)
    failed_at = jnp.where(finite, _NEVER, at).min()
    if isinstance(schedule, Trials):  # a failed candidate only ranks last, unless all fail
        failed_at = jnp.where(jnp.isfinite(experience.returns).any(), _NEVER, failed_at)
    endings = _Endings(returns, lengths, jnp.where(finite, at, 0))
    return _Round(experience, None, endings, lengths.sum(dtype=jnp.int32), failed_at)


def working_size(agent: Any, env: Any) -> int:
    """About how many bytes a run needs, without allocating them."""
    state = agent._params(), agent._state.learner
    schedule, kept = schedule_of(agent), memory.size_of(agent)
    count = schedule.size if isinstance(schedule, Steps) else schedule.count
    if count * env.max_steps < 2**20 and kept * count < 2**26:  # not worth a trace
        return 4 * kept + 2**24

    def one_round(agent: Any, env: Any, *state: PyTree) -> _Round:
        carry = first_carry(agent, env, *state, seed=0)  # type: ignore[misc]
        return _collect(agent, env, carry, keys.wrap(carry.key))

    experience = jax.eval_shape(one_round, agent._pure(), env._pure(), *state)
    return 4 * kept + 8 * memory.size_of(experience)


def _ending_steps(lengths: jax.Array) -> jax.Array:
    """For episodes that start together and step in turn, the total of steps when each ends."""
    count = len(lengths)
    if count == 1:
        return lengths
    order = jnp.argsort(lengths, stable=True)
    ordered = lengths[order]
    still_running = jnp.arange(count - 1, -1, -1, dtype=jnp.int32)
    at = jnp.cumsum(ordered, dtype=jnp.int32) + still_running * (ordered - 1)
    return jnp.zeros_like(lengths).at[order].set(at)


def run_chunk(
    agent: Any, env: Any, carry: Carry, budget: Budget, mesh: Any = None
) -> tuple[Carry, Any]:
    """Collect and learn in turn, until a pause, the end of the budget or a divergence."""
    schedule = schedule_of(agent)
    slots = schedule.size if isinstance(schedule, Steps) else schedule.count
    rounds = min(max(CHUNK_STEPS // slots, 1), 256)

    def is_active(used: jax.Array, failed_at: jax.Array) -> jax.Array:
        return (used < budget.left) & (failed_at == _NEVER)

    def goes_on(loop: Any) -> jax.Array:
        _, index, used, failed_at, _ = loop
        return (index < rounds) & any_in_batch(
            is_active(used, failed_at) & (used < budget.pause_after)
        )

    def run_round(loop: Any) -> Any:
        carry, index, used, failed_at, log = loop
        active = is_active(used, failed_at)
        data, key = keys.advance(carry.key)
        collect_key, learn_key = keys.split(key)
        experience, workers, endings, cost, failure = _collect(agent, env, carry, collect_key, mesh)
        left = jnp.where(active, budget.left - used, 0)
        learned = carry.params, carry.learner
        if agent.learns:
            if not isinstance(experience, Outcomes):
                progress = budget.progress + budget.progress_per_step * used.astype(float_dtype())
                experience = experience._replace(progress=progress)
            learned = _learn_if(cost <= left, agent, learned, experience, learn_key)
            failure = jnp.minimum(failure, jnp.where(_is_finite(learned[0]), _NEVER, cost))
        counted = (endings.at > 0) & (endings.at <= left) & (endings.at < failure)
        endings = endings._replace(at=jnp.where(counted, used + endings.at, 0))
        return (
            Carry(*learned, data, workers),
            index + 1,
            used + jnp.minimum(cost, left),
            jnp.where(failure <= left, used + failure, failed_at),
            jax.tree.map(lambda whole, part: whole.at[index].set(part), log, endings),
        )

    zero = jnp.zeros((), jnp.int32)
    log = zeros_like(_Endings(jnp.zeros((), float_dtype()), zero, zero), rounds, slots)
    carry, _, *report = jax.lax.while_loop(goes_on, run_round, (carry, zero, zero, _NEVER, log))
    return carry, report


def _is_finite(params: PyTree) -> jax.Array:
    """`all_finite` as one sum, where it would take a few kernels for each leaf."""
    floats = [leaf for leaf in jax.tree.leaves(params) if is_float(leaf)]
    return (0 * ravel_pytree(floats)[0]).sum() == 0


def _learn_if(fits: jax.Array, agent: Any, old: Any, experience: Any, key: jax.Array) -> Any:
    def learn(_: Any, old: Any) -> Any:
        return lifecycle.learn(agent, *old, experience, key)[:2]  # type: ignore[call-arg]

    if not isinstance(agent._schedule, Steps):
        return select(fits, learn(0, old), old)
    # Here all the live runs of a batch are in step. A loop of one turn or none updates a replay
    # ring in place, where a select would copy it.
    return jax.lax.fori_loop(jnp.int32(0), any_in_batch(fits).astype(jnp.int32), learn, old)


def read_report(report: Any, spent: int) -> Chunk:
    """One run's part of a fetched report, with steps counted from the start of training."""
    used, failed_at, (returns, lengths, at) = report
    slots = np.flatnonzero(at)
    slots = slots[np.argsort(at.flat[slots])]
    return Chunk(
        steps=spent + int(used),
        returns=returns.flat[slots].astype(np.float64),
        lengths=lengths.flat[slots].astype(np.int64),
        ended_at=spent + at.flat[slots].astype(np.int64),
        failed_at=None if failed_at == _NEVER else spent + int(failed_at),
    )


def _round_shape(schedule: Schedule, env: Any) -> tuple[int, int]:
    """How many parts of a round can go to different devices, and the most steps in each."""
    if isinstance(schedule, Steps):
        return schedule.num_envs, schedule.horizon
    if isinstance(schedule, Episodes):
        return schedule.count, env.max_steps
    return schedule.population, schedule.episodes * env.max_steps


_first_carry, _run_chunk = HastyJit(first_carry), jax.jit(run_chunk, static_argnums=4)


class FusedTrainer:
    """One training run on one of our envs. With `steady`, the clock never sets a chunk."""

    def __init__(self, agent: Any, env: Any, steps: int, seed: Any, steady: bool) -> None:
        memory.require(working_size(agent, env), f"Training {type(agent).__name__}", memory.SMALLER)
        self._agent, self._env, self._steps, self._seed = agent._pure(), env._pure(), steps, seed
        schedule = schedule_of(agent)
        self._mesh = devices.local_mesh(*_round_shape(schedule, env), devices.FEWEST_IN_A_ROUND)
        # The other schedules are told their progress, whose rounding depends on the chunks.
        self._paced, self._pause_after = isinstance(schedule, Trials) and not steady, 0

    def start(self, params: PyTree, learner: PyTree, spent: int) -> Carry:
        arguments = (self._agent, self._env, params, learner, self._seed)
        if compile_ahead(_first_carry, *arguments):
            carry, left = _first_carry.eval_shape(*arguments), budget(spent, self._steps)
            compile_ahead(_run_chunk, self._agent, self._env, carry, left, self._mesh)
        return _first_carry(*arguments)

    def advance(self, carry: Carry, spent: int) -> tuple[Carry, Chunk]:
        left, start = budget(spent, self._steps), time.perf_counter()
        left = left._replace(pause_after=np.int32(max(left.pause_after, self._pause_after)))
        carry, report = _run_chunk(self._agent, self._env, carry, left, self._mesh)
        if self._mesh:  # the trained agent must not stay tied to these devices
            carry = jax.device_put(jax.device_get(carry))
        chunk = read_report(jax.device_get(report), spent)
        if self._paced:
            rate = (chunk.steps - spent) / (time.perf_counter() - start)
            self._pause_after = int(min(rate * _PACED_SECONDS, _MOST_STEPS))
        return carry, chunk
