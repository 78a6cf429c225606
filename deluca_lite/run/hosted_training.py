"""Training on Gymnasium envs, a chunk at a time."""

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from deluca_lite.core import keys, lifecycle
from deluca_lite.core.buffers import fold_into_columns
from deluca_lite.core.memory import needs_wait, read_back
from deluca_lite.core.rows import concatenate, stack, take
from deluca_lite.core.schedules import Episodes, Steps, Trials
from deluca_lite.core.tracing import PyTree, all_finite, float_dtype, own_copy
from deluca_lite.core.trajectory import Batch, Outcomes
from deluca_lite.run.hosted import Session
from deluca_lite.run.pool import Pool
from deluca_lite.run.progress import Chunk, schedule_of

_CHUNK_STEPS = 1000


class Carry(NamedTuple):
    params: PyTree
    learner: PyTree


@functools.partial(jax.jit, donate_argnames="learner")
def _learn(
    agent: Any, params: PyTree, learner: PyTree, experience: Any, data: Any
) -> tuple[Carry, jax.Array]:
    if isinstance(agent._schedule, Steps):
        columns = fold_into_columns(experience._replace(progress=None), agent._schedule)
        experience = columns._replace(progress=experience.progress)
    params, learner, _ = lifecycle.learn(agent, params, learner, experience, keys.wrap(data))
    return Carry(params, learner), all_finite(params)


@jax.jit
def _candidates(agent: Any, carry: Carry, indices: jax.Array) -> PyTree:
    return jax.vmap(lambda index: agent.candidate(*carry, index))(indices)


class HostedTrainer:
    """One training run on a pool of Gymnasium envs."""

    def __init__(self, agent: Any, pool: Pool, steps: int, seed: Any) -> None:
        self._agent, self._pool, self._steps, self._seed = agent._pure(), pool, steps, seed
        self._schedule = schedule_of(agent)

    def start(self, params: PyTree, learner: PyTree, spent: int) -> Carry:
        self._session = Session(self._agent, self._pool, (self._seed, 1, spent), True, self._steps)
        self._session.steps = spent
        self._waiting: list[Batch] = []
        if isinstance(self._schedule, Steps):
            self._session.reset(params, self._session.draw_seeds(self._pool.size))
        return Carry(params, learner)

    def advance(self, carry: Carry, spent: int) -> tuple[Carry, Chunk]:
        # The caller keeps its learner. This copy is then updated in place, replay ring and all.
        session, carry = self._session, carry._replace(learner=own_copy(carry.learner))
        pause = min(self._steps, spent + min(_CHUNK_STEPS, self._steps // 20 + 1))
        waits = needs_wait(carry.params)  # the learner is updated in place
        while session.steps < pause and session.failed_at is None:
            progress = float_dtype().type(session.steps / self._steps)
            for experience in self._collect(carry):
                if session.failed_at is not None or not self._agent.learns:
                    break
                if isinstance(experience, Batch):
                    experience = experience._replace(progress=progress)
                carry, sound = _learn(self._agent, *carry, experience, session.draw_key())
                if not (sound.block_until_ready() if waits else sound):
                    session.failed_at = session.steps
        endings = [ending for ending in session.endings if math.isfinite(ending.earned)]
        session.endings.clear()
        _, returns, lengths, at = np.array(endings, np.float64).reshape(-1, 4).T
        return carry, Chunk(
            session.steps, returns, lengths.astype(np.int64), at.astype(np.int64), session.failed_at
        )

    def _collect(self, carry: Carry) -> list[Any]:
        """The experience of the next round: none if the budget ran out first."""
        if isinstance(self._schedule, Steps):
            return self._collect_steps(carry.params, self._schedule)
        if isinstance(self._schedule, Episodes):
            return self._collect_episodes(carry.params, self._schedule)
        return self._collect_trials(carry, self._schedule)

    def _collect_steps(self, params: PyTree, schedule: Steps) -> list[Batch]:
        """The envs' streams are laid end to end, so that the pool may be of any size."""
        session, rows = self._session, []
        session.renew_starts(params)
        held = sum(len(part.reward) for part in self._waiting)
        goal = min(session.steps + schedule.size - held, self._steps)
        while session.steps < goal and session.failed_at is None:
            rows.append(session.step(params, restart=True))
        by_env = jax.tree.map(lambda x: x.swapaxes(0, 1), stack(rows))
        stream = concatenate([*self._waiting, take(by_env._replace(valid=None), by_env.valid)])
        if self._pool.size > 1:
            seams = held + np.cumsum(by_env.valid.sum(axis=1))
            stream.truncated[seams[seams % schedule.horizon != 0] - 1] = True
        starts = range(0, len(stream.reward) - schedule.size + 1, schedule.size)
        self._waiting = [take(stream, slice(len(starts) * schedule.size, None))]
        return [take(stream, slice(start, start + schedule.size)) for start in starts]

    def _collect_episodes(self, params: PyTree, schedule: Episodes) -> list[Batch]:
        """All the envs start together, so that each episode comes from one policy."""
        session, groups = self._session, []
        for first in range(0, schedule.count, self._pool.size):
            if session.steps >= self._steps:
                return []
            session.reset(params, session.draw_seeds(min(self._pool.size, schedule.count - first)))
            rows = []
            for row in session.finish_episodes(params):
                rows.append(row)
                if len(rows) > schedule.max_length:
                    raise ValueError(
                        f"An episode ran past the {schedule.max_length} steps that "
                        f"{type(self._agent).__name__}'s buffer holds. Build the agent with a "
                        "larger max_episode_length, or give the env a time limit."
                    )
            if session.running.any():
                return []
            groups.append(_padded(stack(rows), schedule.max_length))
        return [jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *groups)]

    def _collect_trials(self, carry: Carry, schedule: Trials) -> list[Outcomes]:
        session, size = self._session, self._pool.size
        seeds = session.draw_seeds(schedule.episodes)  # shared by the candidates
        returns, memories = np.zeros(schedule.count), []
        for first in range(0, schedule.count, size):
            if session.steps >= self._steps:
                return []
            trials = np.arange(first, first + size, dtype=np.int32)
            params = _candidates(self._agent, carry, trials % schedule.population)
            trials = trials[trials < schedule.count]
            session.reset(
                params, [seeds[t // schedule.population] for t in trials], own_params=True
            )
            for _ in session.finish_episodes(params):
                pass
            session.failed_at = None  # a failed candidate only ranks last, unless all fail
            if session.running.any():
                return []
            for ending in session.endings[-len(trials) :]:
                returns[first + ending.env] = ending.earned
            memories.append(take(read_back(session.memory), slice(len(trials))))
        shape = (schedule.episodes, schedule.population)
        if not np.isfinite(returns).reshape(shape).all(axis=0).any():
            session.failed_at = session.steps
        memory = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), concatenate(memories))
        return [Outcomes(returns.reshape(shape).mean(axis=0).astype(float_dtype()), memory)]


def _padded(rows: Batch, length: int) -> Batch:
    def pad(leaf: np.ndarray) -> np.ndarray:
        padded = np.zeros((length, *leaf.shape[1:]), leaf.dtype)
        padded[: len(leaf)][rows.valid] = leaf[rows.valid]
        return padded

    return jax.tree.map(pad, rows)
