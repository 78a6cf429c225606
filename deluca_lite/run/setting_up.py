"""Opening the env that a driver was given, and checking that the agent fits it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import VectorEnv

from deluca_lite import registry
from deluca_lite.core import keys, lifecycle, spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.env import Env
from deluca_lite.core.evicting import make_room_to_compile
from deluca_lite.core.layout import fingerprint
from deluca_lite.core.tracing import is_concrete, is_float, same_structure
from deluca_lite.envs.description import Described, env_name
from deluca_lite.run import subprocesses, workers
from deluca_lite.run.pool import ListPool, Pool, VectorPool


@contextlib.contextmanager
def open_env(env: Any, copies: int, steps: int = 0) -> Iterator[Env | Pool]:
    """One of our envs as it is, or Gymnasium's as a pool.

    A name or a factory gives `copies` envs, which are closed afterwards. An instance is used
    alone, since it cannot be copied safely. Given the `steps` that all the copies will take in
    lockstep, slow envs that come from a name get a process each.
    """
    if isinstance(env, Agent):
        raise TypeError(f"Got {env!r} as the env. The agent comes first, as in train(agent, env).")
    make_room_to_compile()  # every driver comes by here
    if isinstance(env, str):
        env = registry.env_factory(env)
    with contextlib.ExitStack() as made:
        others = []
        if callable(env):
            factory, env = env, env()
            if isinstance(env, gymnasium.Env | VectorEnv):
                made.callback(env.close)
            is_named = getattr(factory, "func", None) is registry.make_env
            is_single = isinstance(env, gymnasium.Env)
            if is_single and is_named and subprocesses.pay_off(env, copies, steps):
                env = made.enter_context(contextlib.closing(workers.start(env, copies)))
            elif is_single:
                others = [made.enter_context(factory()) for _ in range(copies - 1)]
                if any(other.unwrapped is env.unwrapped for other in others):
                    raise ValueError("The env factory gave the same env twice; expected new ones.")
        if isinstance(env, Env):
            yield env
        else:
            yield VectorPool(env) if isinstance(env, VectorEnv) else ListPool([env, *others])


def described(env: Env | Pool) -> Described:
    return env if isinstance(env, Env) else env.description


def describe_source(env: Any) -> Described:
    """The description of anything that `open_env` takes."""
    with open_env(env, 1) as source:
        return described(source)


def check_fit(agent: Any, env: Env | Pool) -> None:
    """Raise `MismatchError` unless `agent` can read the env's observations and act in it."""
    if not isinstance(agent, Agent):
        raise TypeError(
            f"Got the agent {agent!r}; expected an Agent, as from make_agent(name, env)."
        )
    description = described(env)
    pair = (
        env._spaces
        if isinstance(env, Env)
        else (description.observation_space, description.action_space)
    )
    key = (type(agent), agent._layout, fingerprint(pair))
    if key not in _FITS:
        if reason := _misfit(agent, *pair, env_name(description)):
            raise registry.mismatch(reason, description)
        _FITS.add(key)
    if is_concrete(agent._state.live.flags) and agent._state.live.flags.ndim:
        raise ValueError("Got a batch of agents; expected one. Call the driver under jax.vmap.")


_FITS: set[Any] = set()
"""Pairs that were checked already, so that a short rollout does not pay for it each time."""


def _misfit(agent: Any, observation_space: Any, action_space: Any, env: str) -> str | None:
    name, sees, acts = type(agent).__name__, agent.observation_space, agent.action_space
    if sees is not None and not _alike(sees, observation_space):
        return f"{name} expects observations from {sees}, but {env} gives {observation_space}."
    if acts is None:
        acts = _action_shapes(agent, observation_space)
        fits = _can_stand_for(acts, spaces.example(action_space))
    elif spaces.is_finite_set(acts):
        fits = all(_is_action(action_space, value) for value in spaces.all_actions(acts))
    else:
        fits = _alike(acts, action_space)
    return None if fits else f"{name} acts in {acts}, but {env} takes {action_space}."


def _action_shapes(agent: Any, observation_space: Any) -> Any:
    def action(params: Any, obs: Any) -> Any:
        memory = lifecycle.first_memory(agent, params)
        noise = lifecycle.draw_noise(agent, keys.stream(0, ""))
        return lifecycle.decide(agent, params, memory, obs, noise, False).action

    return jax.eval_shape(action, agent._params(), spaces.example(observation_space))


def _can_stand_for(came: Any, expected: Any) -> bool:
    def fits(ours: Any, theirs: Any) -> bool:
        return ours.size == theirs.size and (is_float(theirs) or not is_float(ours))

    return same_structure(came, expected) and jax.tree.all(jax.tree.map(fits, came, expected))


def _is_action(space: Any, value: Any) -> bool:
    try:
        spaces.to_jax(space, np.asarray(value), "action")
    except ValueError:
        return False
    return True


def _alike(ours: Any, theirs: Any) -> bool:
    """Whether two spaces are equal but for their precision and the bounds of their Boxes."""

    def outline(space: Any) -> Any:
        return spaces.map_space(outline_part, space)

    def outline_part(part: Any) -> Any:
        if isinstance(part, Discrete):
            return fingerprint(Discrete(part.n, start=part.start))
        return part.shape if isinstance(part, Box) else fingerprint(part)

    return outline(ours) == outline(theirs)
