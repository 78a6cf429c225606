"""`rollout`: a fixed number of steps, all kept."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core import keys, memory, spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.compiling import SHORT_GRAPHS, TunedJit
from deluca_lite.core.env import Env
from deluca_lite.core.errors import DivergenceError
from deluca_lite.core.rows import stack, take
from deluca_lite.core.settings import whole_number
from deluca_lite.core.tracing import PyTree, is_concrete
from deluca_lite.core.trajectory import Batch, Trajectory
from deluca_lite.run import blocks, devices, fused, hosted, pages, recycling
from deluca_lite.run.pool import Pool
from deluca_lite.run.progress import divergence_message
from deluca_lite.run.setting_up import check_fit, open_env

_FEW_STEPS = 2**16
"""Fewer env steps are large only through their observations, which are written once."""


def rollout(
    agent: Agent, env: Any, length: int, num_envs: int = 1, seed: int = 0, *, explore: bool = True
) -> Trajectory:
    """`length` steps in each of `num_envs` envs, which reset by themselves. Nothing is learned.

    On our envs it can be used under `jit`, `vmap` and `grad`. A vector env sets `num_envs`.
    """
    length, num_envs = whole_number("length", length, 1), whole_number("num_envs", num_envs, 1)
    seed = keys.check_seed(seed)
    agent_params = agent._params() if isinstance(agent, Agent) else None
    with open_env(env, num_envs, length * num_envs) as source:
        check_fit(agent, source)
        size = _checked_size(source, length, num_envs)
        if isinstance(source, Env):
            first_keys = keys.first_keys(seed, "rollout")
            mesh = devices.local_mesh(num_envs, length)
            models = (agent._pure(), agent_params, source._pure())
            if mesh and devices.lies_on_explicit_mesh(agent_params):
                mesh = None
            arguments = (*models, first_keys, length, num_envs, explore, mesh)
            pages.reuse_freed_blocks()
            blank = None
            if pages.wants_huge_pages(size):
                blank = recycling.blank(_fused.eval_shape(*arguments)[0], mesh, axis=1)
            run = _compiled(mesh is not None, blank is not None).for_batch(num_envs)
            trajectory, sound = run(blank, *arguments)
            if is_concrete(sound) and not _read_flag(sound):
                _check_each_step(agent, trajectory)
            return trajectory if blank is None else recycling.lend(trajectory)
        if num_envs not in (1, source.size):
            raise ValueError(
                f"Got num_envs={num_envs} for {source.size} Gymnasium env(s), which cannot be "
                "copied. Pass an id such as 'gym:CartPole-v1', a factory, or a vector env."
            )
        return _hosted(agent, source, length, seed, explore)


@functools.partial(jax.jit, static_argnums=(4, 5, 6, 7), inline=True)
def _fused(
    agent: Any,
    params: PyTree,
    env: Env,
    first_keys: Any,
    length: int,
    num_envs: int,
    explore: bool,
    mesh: Any,
    into: Trajectory | None = None,
) -> tuple[Trajectory, jax.Array]:
    start_key, key = keys.wrap(first_keys)
    workers = fused.start_workers(agent, params, env, start_key, num_envs)
    step, carry, draw = fused.plan_steps(agent, params, env, workers, key, explore)

    def record(carry: Any, drawn: Any) -> tuple[Any, Trajectory]:
        carry, (row, _) = step(carry, drawn)
        return carry, _trajectory(row)

    rows = blocks.scan(record, carry, draw, (length, num_envs), mesh, into)
    # NaN and infinity survive a sum, which only reads. With any operation before the sum, XLA may
    # write a second array, which slows the largest rollouts by a third.
    leaves = jax.tree.leaves((rows.obs, rows.action, rows.reward, rows.next_obs))
    total = sum(leaf.sum() for leaf in leaves if leaf.dtype.kind == "f")
    return rows, jnp.isfinite(total) & ~jnp.isnan(rows.log_prob.sum())


@functools.cache
def _compiled(is_spread: bool, has_blank: bool) -> TunedJit:
    """`_fused`, after a first argument whose memory the trajectory takes, if it is not None."""
    # Where each core is busy as a device, a kernel that is split among threads only waits.
    unsplit = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"} if is_spread else {}
    return TunedJit(
        lambda blank, *arguments: _fused(*arguments, blank),
        SHORT_GRAPHS | unsplit,
        static_argnums=(5, 6, 7, 8),
        donate_argnums=0,
        keep_unused=has_blank,
    )


def _read_flag(flag: jax.Array) -> bool:
    """The wait raises if an allocation failed, as in `read_back`, at a fraction of its cost."""
    if jax.default_backend() != "cpu":
        flag.copy_to_host_async()  # which saves a second wait
    return bool(flag.block_until_ready())


def _hosted(agent: Agent, pool: Pool, length: int, seed: Any, explore: bool) -> Trajectory:
    params = agent._params()
    session = hosted.Session(agent._pure(), pool, (seed, 0), explore)
    session.reset(params, session.draw_seeds(pool.size))
    rows, taken = [], np.zeros(pool.size, int)
    while taken.min() < length:
        rows.append(session.step(params, restart=True)._replace(extras=None))
        taken += rows[-1].valid
        if session.failed_at is not None:
            _raise(agent, session.failed_at)
    steps = stack(rows)
    real_first = np.argsort(~steps.valid, axis=0, kind="stable")[:length]
    return jax.device_put(_trajectory(take(steps, (real_first, np.arange(pool.size)))))


def _trajectory(rows: Batch) -> Trajectory:
    return Trajectory(*rows[: len(Trajectory._fields)])


def _checked_size(source: Env | Pool, length: int, num_envs: int) -> int:
    """About the bytes in the trajectory."""
    if isinstance(source, Env):
        pair, copies = source._spaces, 1 if length * num_envs < _FEW_STEPS else 2
    else:
        env, num_envs, copies = source.description, source.size, 2
        pair = env.observation_space, env.action_space
    obs, action = (memory.size_of(spaces.example(space)) for space in pair)
    size = length * num_envs * (2 * obs + action + 10)
    memory.require(
        copies * size,
        f"A rollout of {length:,} steps in {num_envs:,} envs",
        "Take several shorter ones, or use evaluate or train, which keep only the returns.",
    )
    return size


def _check_each_step(agent: Agent, trajectory: Any) -> None:
    """Raise at the first unsound step. There is none if finite numbers only overflowed the sum."""
    sound = np.asarray(fused.is_sound(trajectory))
    if not sound.all():
        _raise(agent, int(np.argmin(sound)) + 1)


def _raise(agent: Agent, step: int) -> None:
    raise DivergenceError(divergence_message(agent, step), step)
