"""An agent's steps in a Python loop, at the price of one small dispatch to JAX for each.

All that changes at every step lies in one NumPy vector, which the compiled `call` maps to its next
value. The agent's state holds views of that vector, so it stays current without being rebuilt.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Discrete
from jax.tree_util import tree_leaves

from deluca_lite.core import keys, lifecycle, spaces
from deluca_lite.core.buffers import StepBuffer, TrialBuffer
from deluca_lite.core.lifecycle import Live, State
from deluca_lite.core.memory import needs_wait
from deluca_lite.core.parcel import Packing
from deluca_lite.core.tracing import PyTree, all_finite, float_dtype

_MOST_PACKED = 64
"""A memory of more numbers than this stays on the device."""


class Stepper:
    """Runs `call` and `feed` in place. Nothing else may hold the NumPy buffer of `agent`."""

    flags: np.ndarray
    _live: Any
    _filled: np.ndarray
    _vector: Any = None
    """The shape and dtype of observations that need no conversion, if they are float vectors."""
    _shaped_for: Any = None

    def __init__(self, agent: Any) -> None:
        seen, acts = agent.observation_space, agent.action_space
        self.layout, self._float = agent._layout, float_dtype()
        # Looking up None gives None, which leaves the state out of the agent that acts.
        self._names = [None if name == "_state" else name for name in self.layout.traced]
        self._adapts = agent._adapts()
        self._searches = isinstance(agent._state.buffer, TrialBuffer)
        self._is_discrete = type(acts) is Discrete
        self._has_spaces = seen is not None and acts is not None
        if not self._has_spaces:
            self._lay_out(agent, None, None)
            return
        self._lay_out(agent, spaces.example(seen), spaces.example(acts))
        if spaces.is_continuous(seen) and len(seen.shape) == 1:
            self._vector = (seen.shape, self._float)

    def is_stale(self, agent: Any) -> bool:
        """Whether a setting or `jax_enable_x64` has changed."""
        return self.layout is not agent._layout or self._float != float_dtype()

    def call(self, agent: Any, obs: Any, explore: bool) -> Any:
        if type(obs) is np.ndarray and (obs.shape, obs.dtype) == self._vector:
            self._obs[...] = obs
        else:
            obs = spaces.to_jax(agent.observation_space, obs, "observation")
            if not self._has_spaces:
                self._shape_for(agent, obs, explore)
            _write(self._obs, obs)
        state = agent._state
        trial = lifecycle.trial_of(state) if explore and self._searches else None
        memory = None if self._packs_memory else state.live.memory
        settings = list(map(vars(agent).get, self._names))
        words, memory = self._calls[explore](self._words, settings, state.params, trial, memory)
        self._words[...] = words.block_until_ready() if self._waits else words
        if memory is not None:
            self.keep(agent, state.live._replace(memory=memory), state.buffer)
        if self._is_discrete:
            return self._action.item()
        return spaces.to_host(agent.action_space, self._action)

    def feed(self, agent: Any, reward: Any, next_obs: Any, terminated: Any, truncated: Any) -> None:
        bare = next_obs is None
        is_vector = (
            type(next_obs) is np.ndarray and (next_obs.shape, next_obs.dtype) == self._vector
        )
        if not (bare or is_vector):
            next_obs = spaces.to_jax(agent.observation_space, next_obs, "observation")
        outcome = spaces.fed_outcome(reward, next_obs, terminated, truncated, self._float)
        reward, _, terminated, truncated = outcome
        row = self._filled.item()
        verdict, amends = _judge(
            self.flags.item(),
            math.isnan(reward) if self._searches else not math.isfinite(reward),
            not (bare or all_finite(next_obs)),
            row >= self._capacity,
            bool(terminated or truncated),
            bare,
        )
        if amends or self._adapts or self._searches:
            self.keep(agent, *lifecycle.record(agent, agent._whole_state(), outcome, verdict))
            return
        # All that `record` would do is append, which is quicker without its pytrees.
        self.flags[()] = verdict.flags
        if verdict.kept and (buffer := agent._state.buffer):
            rows = buffer.rows
            for column, value in self._acted:
                column[row] = value
            rows.reward[row] = reward
            rows.terminated[row], rows.truncated[row] = terminated, truncated
            if is_vector:
                rows.next_obs[row] = next_obs
            else:
                _write(rows.next_obs, self._live.pending.obs if bare else next_obs, row)
            self._filled[()] = row + 1

    def keep(self, agent: Any, live: Live, buffer: Any) -> None:
        """Take over the flags, the memory and the buffer from a transition of the lifecycle."""
        self.flags[()] = live.flags
        if not self._packs_memory:
            self._live = self._live._replace(memory=live.memory)
        elif live.memory is not self._live.memory:
            _write(self._live.memory, live.memory)
        if isinstance(buffer, StepBuffer):
            self._filled[()] = buffer.filled
            buffer = StepBuffer(buffer.rows, self._filled)
        params, learner, _, _ = agent._state
        vars(agent)["_state"] = State(params, learner, self._live, buffer)

    def _lay_out(self, agent: Any, obs: PyTree, action: PyTree) -> None:
        _, _, live, buffer = agent._state
        self._packs_memory = _is_packable(live.memory)
        packed = live if self._packs_memory else live._replace(memory=None)
        packing = Packing.of((packed, obs, action))
        cls: Any = type(agent)
        self._calls = [_compiled(cls, self.layout, packing, explore) for explore in (False, True)]
        self._words = packing.zeros()
        self._waits = needs_wait((self._words, live.memory))
        self._live, self._obs, self._action = packing.views(self._words)
        _write(self._live, packed)
        self.flags, self._filled = self._live.flags, np.zeros((), np.int32)
        self._capacity = math.inf
        self.keep(agent, live, buffer)
        if isinstance(buffer, StepBuffer):
            rows, self._capacity = buffer.rows, len(buffer.rows.reward)
            columns = tree_leaves((rows.obs, rows.action, rows.log_prob, rows.extras))
            self._acted = list(zip(columns, tree_leaves(self._live.pending), strict=True))

    def _shape_for(self, agent: Any, obs: PyTree, explore: bool) -> None:
        """Without spaces, only a call shows what the observation and the action look like."""
        if (shapes := (Packing.of(obs), explore)) != self._shaped_for:
            arguments = (agent._pure(), agent._params(), None, agent._state.live, obs, explore)
            self._lay_out(agent, obs, lifecycle.traced_call.eval_shape(*arguments)[0])
            self._shaped_for = shapes


@functools.lru_cache(maxsize=256)
def _compiled(cls: Any, layout: Any, packing: Packing, explore: bool) -> Callable[..., Any]:
    def call(words: jax.Array, settings: Any, params: PyTree, trial: Any, memory: PyTree) -> Any:
        agent = cls._unflatten(layout, settings)
        params = agent._params() if agent.param_names else params
        live, obs, _ = packing.unpack(words)
        if memory is not None:
            live = live._replace(memory=memory)
        action, live = lifecycle.call(agent, params, trial, live, obs, explore)
        if memory is not None:
            live, memory = live._replace(memory=None), live.memory
        return packing.pack((live, obs, action)), memory

    return jax.jit(call)


@functools.cache
def _judge(flags: int, *facts: bool) -> tuple[lifecycle.Verdict, bool]:
    """The verdict on a step, and whether it amends the one before."""
    verdict = lifecycle.judge(np.int32(flags), tuple(map(np.bool_, facts)), can_retry=True)
    return verdict, bool(verdict.completes_last or verdict.cuts_last)


def _is_packable(memory: PyTree) -> bool:
    leaves = tree_leaves(memory)
    return not any(map(keys.is_key, leaves)) and sum(leaf.size for leaf in leaves) <= _MOST_PACKED


def _write(arrays: PyTree, values: PyTree, index: Any = ...) -> None:
    for array, value in zip(tree_leaves(arrays), tree_leaves(values), strict=True):
        array[index] = value
