"""`Pair`: two agents seated at a two-player game, as one agent."""

import copy
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from deluca_lite.agents.learning.lesson import Lesson, Shapeable, lesson_from
from deluca_lite.core import keys, lifecycle, spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.buffers import StepBuffer
from deluca_lite.core.errors import MismatchError
from deluca_lite.core.schedules import Episodes, Steps, Trials
from deluca_lite.core.settings import Count
from deluca_lite.core.tracing import PyTree, cast_like, select, zeros_like
from deluca_lite.core.trajectory import Batch, Decision, Outcomes

SEATS = ("first", "second")


class _Params(NamedTuple):
    own: PyTree
    candidate: PyTree
    """What a player that runs `Trials` explores with in the next episode; else None."""


class _Learner(NamedTuple):
    own: PyTree
    buffer: Any
    """The player's own kind. A step's extras are its own, and the other's step for a shaping."""


class Pair(Agent):
    """Any two agents, fixed or learning, seated at an `envs.Game`.

    Each sees its own side of the game and is paid its own reward. After each episode, each that
    has enough for its own schedule learns. The agents given are left as they are: `pair.first`
    and `pair.second` are copies with what has been learned.

    Args:
        first: An agent for `game.seat(0)`.
        second: An agent for `game.seat(1)`.
        max_episode_length: The longest episode, if the players' own buffers hold as much.
    """

    _: KW_ONLY
    max_episode_length: Count = 1000

    def __init__(self, first: Agent, second: Agent) -> None:
        for player in (first, second):
            if not isinstance(player, Agent) or None in _spaces(player):
                raise TypeError(
                    f"Pair got {player!r}; expected an Agent with an observation_space and an "
                    "action_space, as from make_agent(name, game.seat(0))."
                )
        self._players = (copy.copy(first), copy.copy(second))
        views = {"first": first.observation_space, "second": second.observation_space}
        self.observation_space = Dict(**views, rewards=Box(-np.inf, np.inf, (2,)))
        self.action_space = Tuple([first.action_space, second.action_space])

    @classmethod
    def check_env(cls, env: Any) -> None:
        if not hasattr(env, "seat_spaces"):
            raise MismatchError("Pair needs a two-player game, such as PrisonersDilemma-v0.")

    @property
    def first(self) -> Any:
        """A copy of the first player, as it stands."""
        return self._player(0)

    @property
    def second(self) -> Any:
        """A copy of the second player, as it stands."""
        return self._player(1)

    def frozen(self) -> Self:
        """A copy in which neither player learns."""
        return self.replace(first=self.first.frozen(), second=self.second.frozen())

    def reset(self) -> None:
        """Forget what was learned: each player that learns starts afresh."""
        self._check_owner()
        self._reseed(keys.check_seed(keys.wrap(self._state.live.key)))
        super().reset()

    # Acting.

    def init(self, key: jax.Array) -> tuple[_Params, ...]:
        return tuple(_params(p, p._params(), _first_learner(p)) for p in self._players)

    def init_memory(self, params: tuple[_Params, ...]) -> PyTree:
        both = zip(self._players, params, strict=True)
        memories = tuple(lifecycle.first_memory(player, own) for player, (own, _) in both)
        return (memories, False) if jax.tree.leaves(memories) else None

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> PyTree:
        both = zip(self._players, keys.split(key), strict=True)
        return tuple(player.noise(key, shape) for player, key in both)

    def act(self, params: Any, memory: Any, obs: Any, noise: Any, explore: bool) -> Decision:
        decisions = []
        for seat, player in enumerate(self._players):
            own, candidate = params[seat]
            acting = candidate if explore and candidate is not None else own
            recalled = lifecycle.first_memory(player, acting)
            if memory is not None:  # a player's reward arrives with the next observation
                adapted = lifecycle.adapt(player, acting, memory[0][seat], obs["rewards"][seat])
                recalled = select(memory[1], adapted, recalled)
            view = obs[SEATS[seat]]
            decisions.append(lifecycle.decide(player, acting, recalled, view, noise[seat], explore))
        actions, memories, log_probs, _ = zip(*decisions, strict=True)
        kept = tuple(map(_kept, self._players, decisions, strict=True))
        memory = None if memory is None else (memories, True)
        return Decision(actions, memory, log_probs[0] + log_probs[1], kept)

    # Learning.

    def schedule(self) -> Episodes | None:
        schedules = [player._schedule for player in self._players]
        limits = [s.max_length for s in schedules if isinstance(s, Episodes)]
        limits += [s.backlog for s in schedules if isinstance(s, Steps)]
        return Episodes(1, min([self.max_episode_length, *limits])) if any(schedules) else None

    def init_learner(self, params: PyTree, key: jax.Array) -> tuple[_Learner, ...]:
        learners = []
        for player, other in (self._players, self._players[::-1]):
            own, buffer = _first_learner(player)
            if isinstance(buffer, StepBuffer):
                rows = buffer.rows
                theirs = _blank_steps(other, rows) if _is_shaped(player) else None
                buffer = buffer._replace(rows=rows._replace(extras=(rows.extras, theirs)))
            learners.append(_Learner(own, buffer))
        return tuple(learners)

    def learn(
        self, params: Any, learner: Any, batch: Batch, key: jax.Array
    ) -> tuple[PyTree, PyTree, dict[str, Any]]:
        seat_keys = jax.random.key_data(keys.split(key))
        params, learner = zip(
            *(self._teach(seat, params, learner, batch, seat_keys[seat]) for seat in (0, 1)),
            strict=True,
        )
        returns = batch.next_obs["rewards"].sum(axis=(0, 1)) / batch.done.sum()
        return params, learner, {"first_return": returns[0], "second_return": returns[1]}

    def _teach(
        self, seat: int, params: Any, learners: Any, batch: Batch, key: jax.Array
    ) -> tuple[_Params, _Learner]:
        """Add the batch to one player's buffer, and let it learn if that is now ready."""
        player: Any = self._players[seat]
        own, buffer = learners[seat]
        if not player.learns:
            return params[seat], learners[seat]
        steps, valid = _steps_of(seat, batch), batch.valid[:, 0]
        if isinstance(buffer, StepBuffer):
            theirs = _steps_of(1 - seat, batch)._replace(extras=None)
            steps = steps._replace(extras=(steps.extras, theirs if _is_shaped(player) else None))
            buffer = _extended(buffer, steps, valid)
        else:  # one candidate played all of these episodes
            last = jax.tree.map(lambda x: x[valid.sum() - 1], steps)
            memory = lifecycle.adapt(player, params[seat].candidate, last.extras, last.reward)
            always = jnp.asarray(True)
            buffer = buffer.add(steps.reward.sum() / steps.done.sum(), always).close(memory, always)

        def learn_from(carry: Any, experience: Any) -> Any:
            data, key = keys.advance(carry[1])
            more = {}
            if not isinstance(experience, Outcomes):
                extras, theirs = experience.extras
                experience = experience._replace(extras=extras, progress=batch.progress)
                if theirs is not None:
                    theirs = theirs._replace(valid=experience.valid)
                    more["other"] = self._other_lesson(1 - seat, params, learners, theirs)
            learned = player.learn(*carry[0], experience, key, **more)[:2]
            return cast_like(learned, carry[0], f"What {type(player).__name__} learned"), data

        buffer, ((learned, own), _) = jax.lax.cond(
            buffer.is_ready(player._schedule),
            lambda buffer, carry: buffer.consume(player._schedule, learn_from, carry, np.False_),
            lambda buffer, carry: (buffer, carry),
            buffer,
            ((params[seat].own, own), key),
        )
        return _params(player, learned, _Learner(own, buffer)), _Learner(own, buffer)

    def _other_lesson(self, seat: int, params: Any, learners: Any, steps: Batch) -> Lesson:
        player = self._players[seat]
        lesson = lesson_from(steps)
        if isinstance(player, Shapeable) and player.learns:
            lesson = player._lesson(params[seat].own, learners[seat].own, steps)
        return lesson.replace(same_spaces=_spaces(player) == _spaces(self._players[1 - seat]))

    # The plumbing.

    def _player(self, seat: int) -> Agent:
        state = copy.copy(self)._state  # copying rules out donating these arrays later
        learner = state.learner[seat].own if self.learns else None
        return self._players[seat]._trained(state.params[seat].own, learner)

    def _restart(self, seed: Any) -> None:
        if self._state is not None:  # a new pair goes on from where its players stand
            self._reseed(seed)
        super()._restart(seed)

    def _pure_for(self, seed: Any) -> Self:
        pair = super()._pure_for(seed)
        pair._reseed(seed)
        return pair

    def _reseed(self, seed: Any) -> None:
        players = tuple(map(copy.copy, self._players))
        for seat, player in enumerate(players):
            if player.learns:
                player._restart(seat_seed(seed, seat))
        vars(self)["_players"] = players

    def _bare_feed_harm(self) -> str:
        harm = "finds its players' rewards in next_obs, so feed(reward) alone pays them wrongly"
        return harm if self.learns else ""

    def _divergence_hint(self) -> str:
        hints = (player._divergence_hint() for player in self._players)
        return "".join(dict.fromkeys(hints))


def seat_seed(seed: Any, seat: int) -> Any:
    """A seed for each player, so that two of a kind do not start as twins."""
    return keys.check_seed(keys.check_seed(jax.random.fold_in(keys.stream(seed, "seat"), seat)))


def _spaces(player: Agent) -> tuple[Any, Any]:
    return player.observation_space, player.action_space


def _is_shaped(player: Any) -> bool:
    return isinstance(player, Shapeable) and player.shaping is not None


def _first_learner(player: Agent) -> _Learner:
    return _Learner(player._state.learner, zeros_like(player._state.buffer))


def _params(player: Agent, own: PyTree, learner: _Learner) -> _Params:
    if not isinstance(player._schedule, Trials):
        return _Params(own, None)
    return _Params(own, player.candidate(own, learner.own, learner.buffer.candidate))


def _kept(player: Agent, decision: Decision) -> tuple[jax.Array, PyTree]:
    """The log-probability, and what the player's buffer takes from a decision."""
    extras = decision.memory if isinstance(player._schedule, Trials) else decision.extras
    return decision.log_prob, extras if player.learns else None


def _steps_of(seat: int, batch: Batch) -> Batch:
    """One player's side of the pair's only column."""
    obs, action, _, after, terminated, truncated, _, kept = jax.tree.map(
        lambda x: x[:, 0], batch[:8]
    )
    name, reward = SEATS[seat], after["rewards"][:, seat]
    return Batch(obs[name], action[seat], reward, after[name], terminated, truncated, *kept[seat])


def _blank_steps(player: Agent, like: Batch) -> Batch:
    obs, action = (zeros_like(spaces.example(s), len(like.reward)) for s in _spaces(player))
    return like._replace(obs=obs, action=action, next_obs=obs, extras=None)


def _extended(buffer: StepBuffer, steps: Batch, valid: jax.Array) -> StepBuffer:
    at = jnp.where(valid, buffer.filled + jnp.arange(len(valid)), len(buffer.rows.reward))
    rows = jax.tree.map(lambda old, new: old.at[at].set(new, mode="drop"), buffer.rows, steps)
    return StepBuffer(rows, buffer.filled + valid.sum(dtype=jnp.int32))
