"""The agent and the env at a point of a sweep: those given, with other settings and constants."""

import copy
import functools
from typing import Any, TypeGuard

import jax
import numpy as np

from deluca_lite.agents import Pair, ZeroOrder
from deluca_lite.agents.pair import SEATS
from deluca_lite.core import keys
from deluca_lite.core.agent import Agent
from deluca_lite.core.env import Env
from deluca_lite.core.errors import unknown
from deluca_lite.core.layout import fingerprint
from deluca_lite.core.module import Module
from deluca_lite.core.tracing import PyTree
from deluca_lite.envs.description import Described
from deluca_lite.run.setting_up import describe_source


def at_point(
    agent: Agent,
    settings: dict[str, Any],
    env: Any,
    description: Described,
    constants: dict[str, Any],
) -> tuple[Agent, Any]:
    env = _changed_env(env, description, constants)
    longest = constants.get("max_steps") if agent.learns else None
    if longest and "max_episode_length" in agent._settings:
        settings = {"max_episode_length": longest} | settings
    agent = _changed_agent(agent, settings)
    if longest and isinstance(agent, Pair):
        agent = _with_room_for(agent, longest)
    if constants:
        spaces = description.action_space, describe_source(env).action_space
        agent = _with_action_space(agent, *spaces)
    return agent, env


def _changed_agent(agent: Agent, settings: dict[str, Any]) -> Agent:
    """One that does not learn keeps the params that it was trained to or given."""
    if not settings:
        return agent
    if _is_search(agent):
        return _changed_search(agent, settings)
    settings = _with_arrays(agent, settings)
    if _is_frozen_learner(agent):
        changed = copy.copy(agent)
        for name, value in settings.items():
            setattr(changed, name, value)
        return changed
    changed = agent.replace(**settings)
    twin = None if agent.learns else _twin(agent)
    if twin is None or _agree(agent._params(), twin._params()):
        return changed
    if not _agree(twin._params(), agent.replace()._params()):  # drawn anew, rather than tuned
        return changed
    try:
        changed.params = jax.tree.map(_merged, twin._params(), agent._params(), changed._params())
    except ValueError:
        raise ValueError(
            f"With another {' or '.join(settings)}, {type(agent).__name__} makes new params, and "
            "would lose those that it was trained to or given. Leave that out of the grid, or "
            "sweep agent.replace(), which has the first ones."
        ) from None
    return changed


def _merged(first: Any, tuned: Any, new: Any) -> Any:
    """Whichever of two changes to a param was made, if not both."""
    if _agree(first, new):
        return tuned
    if _agree(first, tuned):
        return new
    raise ValueError


def _changed_search(search: ZeroOrder, settings: dict[str, Any]) -> Agent:
    own = {name: value for name, value in settings.items() if name in search._settings}
    inner = {name: value for name, value in settings.items() if name not in own}
    controller = own.get("agent", search._controller)  # `search.agent` holds what it has learned
    for name in inner:
        if name not in (known := search._settings | getattr(controller, "_settings", {})):
            raise ValueError(unknown("setting of the search or its controller", name, known))
    return search.replace(**own | {"agent": _changed_agent(controller, inner)})


def _with_action_space(agent: Agent, old: Any, new: Any) -> Agent:
    """`agent` as if made for an env with the `new` space, if it took the `old` one from its env."""
    if fingerprint(old) == fingerprint(new) or fingerprint(agent.action_space) != fingerprint(old):
        return agent
    if _is_frozen_learner(agent) or getattr(agent, "model", None) is not None:
        return agent
    if (twin := _twin(agent)) is None:
        return agent
    if _is_search(agent):
        return agent.replace(agent=_with_action_space(agent._controller, old, new))
    is_as_built = _agree(agent._pure()._values(), twin._pure()._values()) and (
        agent.learns or _agree(agent._params(), twin._params())
    )
    return agent.replace(action_space=new) if is_as_built else agent


def _with_room_for(pair: Pair, steps: int) -> Pair:
    """`pair`, with players whose buffers hold an episode of `steps`."""
    longer = {
        seat: player.replace(max_episode_length=steps)
        for seat, player in zip(SEATS, pair._players, strict=True)
        if player.learns and getattr(player, "max_episode_length", steps) < steps
    }
    return pair.replace(**longer) if longer else pair


def _changed_env(env: Any, description: Described, constants: dict[str, Any]) -> Any:
    if not constants:
        return description if isinstance(description, Env) else env
    if isinstance(description, Env):
        return description.replace(**_with_arrays(description, constants))
    if not callable(env):
        raise ValueError(
            f"The grid varies {', '.join(constants)}, but a Gymnasium env cannot be copied. Pass "
            "its name, such as 'gym:Pendulum-v1', or a factory that takes those arguments."
        )
    return functools.partial(env, **constants)


def _with_arrays(module: Module, settings: dict[str, Any]) -> dict[str, Any]:
    """A grid holds lists, as TOML does. They become arrays where `module` has one."""
    return settings | {
        name: np.asarray(value)
        for name, value in settings.items()
        if isinstance(value, list) and isinstance(vars(module).get(name), np.ndarray | jax.Array)
    }


def _is_frozen_learner(agent: Agent) -> bool:
    return not agent.learns and agent.schedule() is not None


def _is_search(agent: Agent) -> TypeGuard[ZeroOrder]:
    """A subclass may make its controller itself."""
    return isinstance(agent, ZeroOrder) and "agent" in agent._settings


def _twin(agent: Agent) -> Agent | None:
    """A new agent with the same settings. None if a user's `__init__` converts its arguments."""
    try:
        twin = agent.replace()
    except Exception:  # of any kind, since it has met its own output
        return None
    return twin if _is_search(agent) or _agree(agent.settings, twin.settings) else None


def _agree(first: PyTree, second: PyTree) -> bool:
    """Whether two trees hold the same text and numbers, to within another machine's rounding."""
    ours, theirs = _plain_leaves(first), _plain_leaves(second)
    return len(ours) == len(theirs) and all(map(_close, ours, theirs, strict=True))


def _close(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape == second.shape and first.dtype.kind == second.dtype.kind == "f":
        return np.allclose(first, second, rtol=1e-5, atol=1e-7, equal_nan=True)
    return np.array_equal(first, second)


def _plain_leaves(tree: PyTree) -> list[np.ndarray]:
    plain = str | int | float | np.generic | np.ndarray | jax.Array
    leaves = (jax.random.key_data(x) if keys.is_key(x) else x for x in jax.tree.leaves(tree))
    return [np.asarray(leaf) for leaf in leaves if isinstance(leaf, plain)]
