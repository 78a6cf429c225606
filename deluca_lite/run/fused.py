"""Agent and env steps fused into compiled loops, over many envs at once.

`agent` and `env` are without their script-loop state. On a CPU random numbers cost more than the
physics, so they are drawn in bulk outside the loops.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from deluca_lite.core import draws, keys, lifecycle, sharding, small
from deluca_lite.core import env as envs
from deluca_lite.core.compiling import drawn_once, fence, has_tiled_kernels
from deluca_lite.core.rows import take
from deluca_lite.core.tracing import (
    PyTree,
    all_finite,
    any_in_batch,
    batched_as,
    float_dtype,
    select,
    zeros_like,
)
from deluca_lite.core.trajectory import Batch
from deluca_lite.run import scalars, stacking

MOST_AT_ONCE = 1024
"""Episodes of an evaluation."""

_BLOCK = 25
"""Episodes run in blocks of this many steps, until all have ended."""

_FEW_ENVS = 8
"""Below this, a start state for every step is cheaper than a branch in the loop."""

_LONGEST_PLAIN_SUM = 10_000
"""Steps over which a float32 sum of equal rewards may drift by about one part in 10,000."""


class Workers(NamedTuple):
    """Where each env of a batch stands in its episode."""

    state: PyTree
    time: jax.Array
    memory: PyTree
    earned: jax.Array
    excess: jax.Array | None
    """What rounding has added to `earned`, where episodes are long enough for it to matter."""


class _Spares(NamedTuple):
    """Each env's next start state, from a stream of its own."""

    starts: PyTree
    used: jax.Array
    key: PyTree


class Tally(NamedTuple):
    """An episode's return and length so far."""

    earned: jax.Array
    length: jax.Array


class Finished(NamedTuple):
    """The result of one episode in each env."""

    returns: jax.Array
    """NaN for an episode that met NaN or infinity, which ends it."""
    lengths: jax.Array
    memory: PyTree
    batch: Batch | None


_ENV_AXES: Any = Finished._make((0, 0, 0, 1))


def _draw_starts(env: Any, key: jax.Array, shape: tuple[int, ...]) -> PyTree:
    count = math.prod(shape)
    starts = jax.vmap(functools.partial(envs.start, env), out_axes=-1)(keys.split(key, count))
    starts = jax.vmap(scalars.split, -1, axis_size=count)(drawn_once(starts))
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), starts)


def _draw_noise(agent: Any, key: jax.Array, shape: tuple[int, ...]) -> tuple[PyTree, PyTree]:
    agent_key, env_key = keys.split(key)
    noise = lifecycle.draw_noise(agent, agent_key, shape)
    return scalars.split_keys((noise, jax.random.split(env_key, shape)))


def _workers_at(agent: Any, params: PyTree, env: Any, starts: PyTree, count: int) -> Workers:
    memory = scalars.split(lifecycle.first_memory(agent, params))
    memory = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), memory)
    time, earned = jnp.zeros(count, jnp.int32), jnp.zeros(count, float_dtype())
    excess = earned if env.max_steps > _LONGEST_PLAIN_SUM else None
    return Workers(starts, time, memory, earned, excess)


def start_workers(agent: Any, params: PyTree, env: Any, key: jax.Array, count: int) -> Workers:
    return _workers_at(agent, params, env, _draw_starts(env, key, (count,)), count)


def with_new_starts(agent: Any, params: PyTree, env: Any, workers: Workers) -> Workers:
    """An episode that has yet to take a step begins with the memory of these `params`."""
    if not jax.tree.leaves(workers.memory):
        return workers
    first = _workers_at(agent, params, env, workers.state, len(workers.time)).memory
    return workers._replace(memory=select(workers.time == 0, first, workers.memory))


def _step_all(
    agent: Any, params: PyTree, env: Any, workers: Workers, noise: Any, explore: bool
) -> tuple[Workers, Batch, jax.Array]:
    """The workers after one step, the step, and whether each is sound.

    A lone worker may come without its axis.
    """

    def step(worker: Workers, agent_noise: PyTree, env_key: jax.Array) -> Any:
        state = scalars.join(worker.state)
        obs = small.computed_once(envs.observe(env, state))
        action, memory, log_prob, extras = lifecycle.decide(
            agent, params, scalars.join(worker.memory), obs, agent_noise, explore
        )
        action = small.computed_once(action)
        after, next_obs, reward, *flags = envs.advance(env, state, worker.time, action, env_key)
        memory = scalars.split(lifecycle.adapt(agent, params, memory, reward))
        row = Batch(obs, action, reward, next_obs, flags[0], flags[1], log_prob, extras)
        moved = Workers(scalars.split(after), worker.time + 1, memory, *_paid(worker, reward))
        return moved, row, is_sound(scalars.split(row))

    step_each = jax.vmap(step) if workers.time.ndim else step
    return draws.vectorised(lambda noise: step_each(workers, *noise), scalars.join_keys(noise))


def _paid(worker: Workers, reward: jax.Array) -> tuple[jax.Array, jax.Array | None]:
    """The new `earned` and `excess`, by Kahan's summation."""
    if worker.excess is None:
        return worker.earned + reward, None
    due = reward - worker.excess
    earned = worker.earned + due
    return earned, (earned - worker.earned) - due


def run_steps(
    agent: Any,
    params: PyTree,
    env: Any,
    workers: Workers,
    key: jax.Array,
    length: int,
    explore: bool,
    mesh: Any = None,
) -> tuple[Workers, Batch, Tally]:
    """`length` steps in each env, which restarts at every ending. `mesh` changes no draw."""
    step, carry, draw = plan_steps(agent, params, env, workers, key, explore)
    scan = sharding.spread(functools.partial(stacking.scan, step), mesh, (0, 1), (0, 1))
    (workers, _), (rows, tally) = scan(carry, draw(length))
    return workers, rows, tally


def plan_steps(
    agent: Any, params: PyTree, env: Any, workers: Workers, key: jax.Array, explore: bool
) -> tuple[Callable[..., Any], PyTree, Callable[..., PyTree]]:
    """For the `scan` behind `run_steps`: its step, its first carry, and what draws its inputs."""
    count = len(workers.time)
    noise_key, start_key = keys.split(key)
    spares = None
    if count >= _FEW_ENVS:
        data = jax.vmap(scalars.split)(jax.random.key_data(jax.random.split(start_key, count)))
        spares = _Spares(zeros_like(workers.state), jnp.ones(count, bool), data)

    def draw(length: int, block: Any = 0) -> PyTree:
        """The random inputs of `length` steps. Each `block` number has a stream of its own."""
        shape, starts = (length, count), None
        noise = _draw_noise(agent, keys.shifted(noise_key, block), shape)
        if spares is None:
            starts = _draw_starts(env, keys.shifted(start_key, block), shape)
        return noise, starts

    def step(carry: Any, inputs: Any) -> Any:
        (workers, spares), (noise, starts) = carry, inputs
        workers, row, _ = _step_all(agent, params, env, workers, noise, explore)
        tally = Tally(workers.earned, workers.time)
        if spares is not None:
            spares = _take_spares(env, spares, row.done)
            starts = spares.starts
        workers = select(row.done, _workers_at(agent, params, env, starts, len(row.done)), workers)
        return (workers, spares), (row, tally)

    return step, (workers, spares), draw


def _take_spares(env: Any, spares: _Spares, done: jax.Array) -> _Spares:
    """On a CPU, all the used spares are drawn anew only when one of them is needed again."""

    def draw(parts: PyTree) -> _Spares:
        data, key = keys.count_on(scalars.join(parts))
        return scalars.split(_Spares(envs.start(env, key), jnp.asarray(False), data))

    def redraw(spares: _Spares) -> _Spares:
        return select(spares.used, jax.vmap(draw)(spares.key), spares)

    if jax.default_backend() == "cpu":
        spares = jax.lax.cond(any_in_batch(spares.used & done), redraw, lambda same: same, spares)
    else:  # a GPU would wait for the host to read the condition. Drawing sooner changes no draw.
        spares = redraw(spares)
    return spares._replace(used=spares.used | done)


def is_sound(rows: Batch) -> jax.Array:
    """For each step, whether it is free of NaN and infinity."""
    values = (rows.obs, rows.action, rows.reward, rows.next_obs)
    return all_finite(values, rows.reward.ndim) & ~jnp.isnan(rows.log_prob)


def group_keys(seed: Any, episodes: int) -> Any:
    """The raw data of a key for each group of an evaluation's episodes."""
    return keys.first_keys(seed, "evaluate", math.ceil(episodes / MOST_AT_ONCE))


def run_episodes(
    agent: Any,
    params: PyTree,
    env: Any,
    key: jax.Array,
    count: int,
    explore: bool,
    keep: bool,
    mesh: Any = None,
) -> Finished:
    """One episode in each of `count` envs. With `keep`, also their steps as a padded batch.

    The starts and the noise depend on `key` alone, so agents that share it meet the same ones.
    `params` may be split into scalars.
    """
    start_key, noise_key = keys.split(key)
    finish = functools.partial(_finish, agent, params, env, explore=explore, keep=keep)

    def noise_for(block: Any) -> Any:
        noise = _draw_noise(agent, keys.fold_in(noise_key, block), (_BLOCK, count))
        return sharding.own_share(noise, mesh, axis=1)

    def run_share(workers: Workers) -> Finished:
        if count == 1 and has_tiled_kernels():
            # Under `vmap`, a last axis of length 1 would keep XLA from vectorising the mapped one.
            only = finish(take(workers, 0), lambda block: take(noise_for(block), jnp.s_[:, 0]))
            done = jax.vmap(lambda: only, axis_size=1, out_axes=_ENV_AXES)()
        else:
            done = finish(workers, noise_for)
        memory = jax.vmap(scalars.join, axis_size=len(done.lengths))(done.memory)
        return done._replace(memory=memory)

    workers = start_workers(agent, scalars.join(params), env, start_key, count)
    return sharding.spread(run_share, mesh, out_axes=_ENV_AXES)(workers)


def _finish(
    agent: Any,
    params: PyTree,
    env: Any,
    workers: Workers,
    noise_for: Callable[[Any], Any],
    explore: bool,
    keep: bool,
) -> Finished:
    # `dynamics` might never return from a terminal state, so padding repeats the last step or steps
    # from the start, whichever XLA makes faster.
    starts, repeats = workers.state, has_tiled_kernels()

    def step(carry: Any, noise: Any) -> Any:
        workers, running = carry
        if not repeats:
            workers = workers._replace(state=select(running, workers.state, starts))
        moved, row, sound = _step_all(agent, scalars.join(params), env, workers, noise, explore)
        sound = fence(sound.astype(float_dtype())) > 0  # else each use runs the policy again
        moved = moved._replace(earned=jnp.where(sound, moved.earned, jnp.nan))
        goes_on = running & sound & ~row.done
        state = select(goes_on, moved.state, workers.state) if repeats else moved.state
        workers = select(running, moved, workers)._replace(state=state)
        return (workers, goes_on), row._replace(valid=running) if keep else None

    def run_block(carry: Any, index: Any) -> Any:
        return stacking.scan(step, carry, noise_for(index))

    def extend(loop: Any) -> Any:
        carry, index, batch = loop
        carry, rows = run_block(carry, index)
        rows = select(rows.valid, rows, zeros_like(rows)) if keep else None
        batch = jax.tree.map(lambda whole, part: whole.at[index].set(part), batch, rows)
        return carry, index + 1, batch

    blocks = math.ceil(env.max_steps / _BLOCK)
    carry = (workers, jnp.ones(workers.time.shape, bool))
    batch = zeros_like(jax.eval_shape(run_block, carry, 0)[1], blocks) if keep else None
    carry, batch = batched_as((carry, batch), (params, workers))
    (workers, _), _, batch = jax.lax.while_loop(
        lambda loop: any_in_batch(loop[0][1]), extend, (carry, jnp.int32(0), batch)
    )
    batch = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: env.max_steps], batch)
    return Finished(workers.earned, workers.time, workers.memory, batch)
