"""Running an agent on a pool of Gymnasium envs: it acts compiled and batched, they on the host."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core import keys, lifecycle
from deluca_lite.core.memory import needs_wait
from deluca_lite.core.tracing import PyTree, all_finite, select
from deluca_lite.core.trajectory import Batch
from deluca_lite.run.pool import Pool

LONGEST_EPISODE = 100_000
"""On an env without a time limit, an episode this long is taken to be endless."""


class Ending(NamedTuple):
    """An episode that has ended, in env `index`, when the session had taken `at` steps."""

    env: int
    earned: float
    length: int
    at: int


@functools.partial(jax.jit, static_argnames=("explore", "own_params"))
def _act(
    agent: Any,
    params: PyTree,
    memory: PyTree,
    obs: PyTree,
    data: Any,
    explore: bool,
    own_params: bool,
) -> Any:
    data, key = keys.advance(data)
    noise = lifecycle.draw_noise(agent, key, (len(jax.tree.leaves(obs)[0]),))
    decide = functools.partial(lifecycle.decide, agent, explore=explore)
    return jax.vmap(decide, (0 if own_params else None, 0, 0, 0))(params, memory, obs, noise), data


@functools.partial(jax.jit, static_argnames="own_params")
def _settle(agent: Any, params: PyTree, per_env: Any, own_params: bool) -> PyTree:
    def settle(
        params: PyTree, before: Any, after: Any, reward: Any, real: Any, restart: Any
    ) -> Any:
        memory = select(real, lifecycle.adapt(agent, params, after, reward), before)
        return select(restart, lifecycle.first_memory(agent, params), memory)

    return jax.vmap(settle, (0 if own_params else None, 0, 0, 0, 0, 0))(params, *per_env)


@functools.partial(jax.jit, static_argnames=("size", "own_params"))
def _first_memories(agent: Any, params: PyTree, size: int, own_params: bool) -> PyTree:
    first = lambda params, _: lifecycle.first_memory(agent, params)  # noqa: E731
    return jax.vmap(first, (0 if own_params else None, 0))(params, jnp.arange(size))


class Session:
    """An agent stepping a pool. `steps` counts the real steps, which stop at `budget`."""

    def __init__(
        self, agent: Any, pool: Pool, entropy: Sequence[int], explore: bool, budget: int = 2**62
    ) -> None:
        self.pool, self.steps, self.budget = pool, 0, budget
        self.endings: list[Ending] = []
        self.failed_at: int | None = None
        self._agent, self._explore = agent, explore
        self._waits: bool | None = None
        # Gymnasium gives sub-env i the seed + i. Hashed seeds keep neighbouring runs apart.
        self._random = np.random.default_rng([int(number) for number in entropy])
        self._key = self._random.integers(2**32, size=2, dtype=np.uint32)

    def draw_seeds(self, count: int) -> list[int]:
        return self._random.integers(2**31, size=count).tolist()

    def draw_key(self) -> np.ndarray:
        return self._random.integers(2**32, size=2, dtype=np.uint32)

    def reset(self, params: PyTree, seeds: Sequence[int], own_params: bool = False) -> None:
        """Start an episode for each seed. With `own_params`, `params` has a row for each env."""
        size = self.pool.size
        self.pool.reset(seeds)
        self.memory = _first_memories(self._agent, params, size, own_params)
        self.running = np.arange(size) < len(seeds)
        self._own_params = own_params
        self._earned, self._length = np.zeros(size), np.zeros(size, int)

    def renew_starts(self, params: PyTree) -> None:
        """An episode that has yet to take a step begins with the memory of these `params`."""
        if jax.tree.leaves(self.memory) and (unbegun := self._length == 0).any():
            first = _first_memories(self._agent, params, self.pool.size, False)
            self.memory = select(unbegun, first, self.memory)

    def step(self, params: PyTree, restart: bool) -> Batch:
        """One step of each running env. An episode that meets NaN ends, with that return."""
        obs = self.pool.obs
        decision, self._key = _act(
            self._agent, params, self.memory, obs, self._key, self._explore, self._own_params
        )
        if self._waits is None:
            self._waits = needs_wait(decision)
        if self._waits:
            decision.log_prob.block_until_ready()
        action, _, log_prob, extras = jax.tree.map(np.asarray, decision._replace(memory=None))
        active = self.running & (np.cumsum(self.running) <= self.budget - self.steps)
        sound = all_finite((obs, action), 1) & ~np.isnan(log_prob)
        # No plant should ever be handed NaN, and a vector env steps even its idle members.
        sent = action if sound.all() else jax.tree.map(np.nan_to_num, action)
        next_obs, reward, terminated, truncated, real = self.pool.step(
            sent, active & sound, restart
        )
        failed = active & (~sound | (real & ~all_finite((next_obs, reward), 1)))
        real = real | failed
        done = real & (terminated | truncated | failed)

        self._earned += np.where(failed, np.nan, np.where(real, reward, 0))
        self._length += real
        at = self.steps + np.cumsum(real)
        self.steps = int(at[-1])
        for i in np.flatnonzero(done):
            self.endings.append(Ending(int(i), self._earned[i], self._length[i], at[i]))
            self._earned[i] = self._length[i] = 0
        if failed.any() and self.failed_at is None:
            self.failed_at = int(at[failed][0])
        if not restart:
            self.running &= ~done
        if jax.tree.leaves(self.memory):
            per_env = (self.memory, decision.memory, reward, real, done & restart)
            self.memory = _settle(self._agent, params, per_env, self._own_params)
        return Batch(obs, action, reward, next_obs, terminated, truncated, log_prob, extras, real)

    def finish_episodes(self, params: PyTree) -> Iterator[Batch]:
        """Step until every running episode has ended or the budget is spent."""
        limit = self.pool.description.max_steps or LONGEST_EPISODE
        while self.running.any() and self.steps < self.budget:
            if self._length.max() >= max(limit, LONGEST_EPISODE):
                raise RuntimeError(
                    f"An episode has run for {self._length.max():,} steps without an end. Give the "
                    "env a time limit, as in gymnasium.make(id, max_episode_steps=1000)."
                )
            yield self.step(params, restart=False)


def episode_groups(
    agent: Any, pool: Pool, episodes: int, seed: Any, explore: bool
) -> Iterator[tuple[Session, Iterator[Batch]]]:
    """An evaluation's steps, a pool full of episodes at a time.

    Taking episodes as they come would favour short ones, so each group runs to its end.
    """
    params, session = agent._params(), Session(agent._pure(), pool, (seed, 2), explore)
    seeds = session.draw_seeds(episodes)
    for first in range(0, episodes, pool.size):
        session.reset(params, seeds[first : first + pool.size])
        yield session, session.finish_episodes(params)
