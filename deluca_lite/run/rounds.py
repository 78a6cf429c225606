"""One round of training on our envs: the experience that a schedule asks for, and its episodes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core import sharding, small
from deluca_lite.core.compiling import in_turn
from deluca_lite.core.schedules import Episodes, Schedule, Steps, Trials
from deluca_lite.core.tracing import PyTree
from deluca_lite.core.trajectory import Outcomes
from deluca_lite.run import fused, scalars
from deluca_lite.run.progress import schedule_of

NEVER = np.int32(2**31 - 1)
_GROUP_SIZES = (*range(64, 128), *range(32, 64))
"""Candidates that run at once on a CPU, best first. So few stay in the cache, and end sooner.
XLA writes a loop of under 64 out as scalar operations."""


class Carry(NamedTuple):
    params: PyTree
    learner: PyTree
    key: jax.Array
    workers: Any
    """`fused.Workers` under the `Steps` schedule, else None."""


class Endings(NamedTuple):
    """Slots for episodes. `at` counts steps from the chunk's start, and is 0 in an empty slot."""

    returns: jax.Array
    lengths: jax.Array
    at: jax.Array


class Round(NamedTuple):
    """The experience for one call of `learn`."""

    experience: Any
    workers: fused.Workers | None
    endings: Endings
    cost: Any
    failed_at: jax.Array


def round_shape(schedule: Schedule, env: Any) -> tuple[int, int]:
    """How many parts of a round can go to different devices, and the most steps in each."""
    if isinstance(schedule, Steps):
        return schedule.num_envs, schedule.horizon
    if isinstance(schedule, Episodes):
        return schedule.count, env.max_steps
    return schedule.population, schedule.episodes * env.max_steps


def envs_at_once(schedule: Schedule) -> int:
    return schedule.num_envs if isinstance(schedule, Steps) else schedule.count


def collect(agent: Any, env: Any, carry: Carry, key: jax.Array, mesh: Any = None) -> Round:
    schedule = schedule_of(agent)
    if isinstance(schedule, Steps):
        workers, batch, tally = fused.run_steps(
            agent, carry.params, env, carry.workers, key, schedule.horizon, True, mesh
        )
        step = jnp.arange(1, schedule.size + 1, dtype=jnp.int32)
        at = jnp.where(batch.done.ravel(), step, 0)
        failed_at = jnp.where(fused.is_sound(batch).ravel(), NEVER, step).min()
        endings = Endings(tally.earned.ravel(), tally.length.ravel(), at)
        batch = batch._replace(valid=jnp.ones_like(batch.done))
        return Round(batch, workers, endings, schedule.size, failed_at)

    if isinstance(schedule, Episodes):
        done = fused.run_episodes(
            agent, carry.params, env, key, schedule.count, True, keep=True, mesh=mesh
        )
        experience: Any = done.batch
    else:
        done = _try_candidates(agent, env, carry, key, mesh)
        experience = Outcomes(done.returns.mean(axis=0), done.memory)
    returns, lengths = done.returns.ravel(), done.lengths.ravel()
    at, finite = _ending_steps(lengths), jnp.isfinite(returns)
    failed_at = jnp.where(finite, NEVER, at).min()
    if isinstance(schedule, Trials):  # a failed candidate only ranks last, unless all fail
        failed_at = jnp.where(jnp.isfinite(experience.returns).any(), NEVER, failed_at)
    endings = Endings(returns, lengths, jnp.where(finite, at, 0))
    return Round(experience, None, endings, lengths.sum(dtype=jnp.int32), failed_at)


def _try_candidates(
    agent: Any, env: Any, carry: Carry, key: jax.Array, mesh: Any
) -> fused.Finished:
    """Each candidate's episodes, as `[episodes, population]`."""
    schedule = agent._schedule

    def try_one(index: jax.Array) -> fused.Finished:
        params = scalars.split(agent.candidate(carry.params, carry.learner, index), most_axes=2)
        return fused.run_episodes(agent, params, env, key, schedule.episodes, True, keep=False)

    def try_share(indices: jax.Array) -> fused.Finished:
        done = in_turn(jax.vmap(try_one), indices.reshape(-1, _group_size(len(indices))))
        return jax.tree.map(lambda x: jnp.moveaxis(jax.lax.collapse(x, 0, 2), 0, 1), done)

    indices = jnp.arange(schedule.population, dtype=jnp.int32)
    return sharding.whole(sharding.spread(try_share, mesh, out_axes=1)(indices), mesh)


def _group_size(candidates: int) -> int:
    if jax.default_backend() != "cpu":
        return candidates
    return next((size for size in _GROUP_SIZES if candidates % size == 0), candidates)


def _ending_steps(lengths: jax.Array) -> jax.Array:
    """For episodes that start together and step in turn, the total of steps when each ends."""
    count = len(lengths)
    if count <= small.PAIRWISE_LIMIT:
        own, other = lengths[:, None], lengths[None]
        has_ended = (other < own) | ((other == own) & np.tri(count, dtype=bool))
        return jnp.where(has_ended, other, own - 1).sum(axis=1, dtype=jnp.int32)
    order = jnp.argsort(lengths, stable=True)
    ordered = lengths[order]
    still_running = jnp.arange(count - 1, -1, -1, dtype=jnp.int32)
    at = jnp.cumsum(ordered, dtype=jnp.int32) + still_running * (ordered - 1)
    return jnp.zeros_like(lengths).at[order].set(at)
