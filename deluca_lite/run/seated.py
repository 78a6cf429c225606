"""Training and evaluating a `Pair` at a `Game`, keeping each player's returns."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.agents import Pair
from deluca_lite.core import keys, lifecycle, memory
from deluca_lite.core.compiling import SHORT_GRAPHS, TunedJit, in_turn
from deluca_lite.core.tracing import PyTree, all_finite, float_dtype
from deluca_lite.envs import Game
from deluca_lite.run import fused
from deluca_lite.run.pacing import Budget, budget
from deluca_lite.run.progress import NO_STEPS, Chunk
from deluca_lite.run.rounds import Carry

NO_GAMES = NO_STEPS._replace(returns=np.zeros((0, 2)))
_CHUNK_EPISODES = 1024


def is_seated(agent: Any, env: Any) -> bool:
    return isinstance(agent, Pair) and isinstance(env, Game)


def player_labels(label: str) -> tuple[str, str]:
    return f"{label}: first", f"{label}: second"


class SeatedTrainer:
    """One training run, an episode at a time. Its chunks' returns have a column for each player."""

    def __init__(self, pair: Any, game: Any, steps: int, seed: Any) -> None:
        memory.require(4 * memory.size_of(pair), "Training this Pair", memory.SMALLER)
        self._pair, self._game, self._steps, self._seed = pair._pure(), game._pure(), steps, seed

    def start(self, params: PyTree, learner: PyTree, spent: int) -> Carry:
        return Carry(params, learner, jax.random.key_data(keys.stream(self._seed, "train")), None)

    def advance(self, carry: Carry, spent: int) -> tuple[Carry, Chunk]:
        carry, report = _run_chunk(self._pair, self._game, carry, budget(spent, self._steps))
        count, sound, returns, lengths = memory.read_back(report)
        ended_at = spent + np.cumsum(lengths[:count], dtype=np.int64)
        reached = min(int(ended_at[-1]), self._steps)
        kept = min(np.sum(ended_at <= self._steps), count - (not sound))
        episodes = returns[:kept].astype(np.float64), lengths[:kept].astype(np.int64)
        return carry, Chunk(reached, *episodes, ended_at[:kept], None if sound else reached)


@functools.partial(TunedJit, tuning=SHORT_GRAPHS)
def _run_chunk(pair: Any, game: Any, carry: Carry, budget: Budget) -> tuple[Carry, Any]:
    def goes_on(loop: Any) -> jax.Array:
        _, used, (count, sound, _, _) = loop
        pause = jnp.minimum(budget.left, budget.pause_after)
        return sound & (count < _CHUNK_EPISODES) & (used < pause)

    def play(loop: Any) -> Any:
        carry, used, (count, _, returns, lengths) = loop
        data, key = keys.advance(carry.key)
        play_key, learn_key = keys.split(key)
        done = fused.run_episodes(pair, carry.params, game, play_key, 1, True, keep=True)
        learned, length = (carry.params, carry.learner), done.lengths[0]
        if pair.learns:
            progress = budget.progress + budget.progress_per_step * used.astype(float_dtype())
            batch = done.batch._replace(progress=progress)  # type: ignore[union-attr]
            learned = jax.lax.cond(
                used + length <= budget.left,
                lambda params, learner: lifecycle.learn(pair, params, learner, batch, learn_key)[
                    :2
                ],
                lambda *old: old,
                *learned,
            )
        sound = all_finite((learned[0], done.returns))
        log = returns.at[count].set(_by_player(done)[0]), lengths.at[count].set(length)
        return Carry(*learned, data, None), used + length, (count + 1, sound, *log)

    zero = jnp.zeros((), jnp.int32)
    log = jnp.zeros((_CHUNK_EPISODES, 2)), jnp.zeros(_CHUNK_EPISODES, jnp.int32)
    carry, _, report = jax.lax.while_loop(goes_on, play, (carry, zero, (zero, True, *log)))
    return carry, report


@functools.partial(TunedJit, tuning=SHORT_GRAPHS, static_argnums=(4, 5))
def play_episodes(
    pair: Any, params: PyTree, game: Any, group_keys: Any, episodes: int, explore: bool
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each episode's total return, its length, and each player's return."""

    def play(key: jax.Array) -> Any:
        count = min(episodes, fused.MOST_AT_ONCE)
        done = fused.run_episodes(pair, params, game, key, count, explore, keep=True)
        return done.returns, done.lengths, _by_player(done)

    groups = in_turn(play, keys.wrap(group_keys))
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:episodes], groups)


def _by_player(done: Any) -> jax.Array:
    return done.batch.next_obs["rewards"].sum(axis=0)
