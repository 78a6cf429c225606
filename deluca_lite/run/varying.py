"""The agents and envs of a comparison: those given, with another seed, setting or constant."""

import copy
import functools
from typing import Any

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


def changed_agent(agent: Agent, settings: dict[str, Any]) -> Agent:
    """One that does not learn keeps the params that it was trained to or given."""
    if not settings:
        return agent
    if isinstance(agent, ZeroOrder):
        return _changed_search(agent, settings)
    settings = _with_arrays(agent, settings)
    if _is_frozen_learner(agent):
        changed = copy.copy(agent)
        for name, value in settings.items():
            setattr(changed, name, value)
        return changed
    changed = agent.replace(**settings)
    if agent.learns or not _has_other_params(agent):
        return changed
    if not _agree(changed._params(), agent.replace()._params()):
        raise ValueError(
            f"With another {' or '.join(settings)}, {type(agent).__name__} makes new params, and "
            "would lose those that it was trained to or given. Leave that out of the grid, or "
            "sweep agent.replace(), which has the first ones."
        )
    changed.params = agent.params
    return changed


def _changed_search(search: ZeroOrder, settings: dict[str, Any]) -> Agent:
    own = {name: value for name, value in settings.items() if name in search._settings}
    inner = {name: value for name, value in settings.items() if name not in own}
    controller = own.get("agent", search._controller)  # `search.agent` holds what it has learned
    for name in inner:
        if name not in (known := search._settings | getattr(controller, "_settings", {})):
            raise ValueError(unknown("setting of the search or its controller", name, known))
    return search.replace(**own | {"agent": changed_agent(controller, inner)})


def with_action_space(agent: Agent, old: Any, new: Any) -> Agent:
    """`agent` as if made for an env with the `new` space, if it took the `old` one from its env."""
    if fingerprint(old) == fingerprint(new) or fingerprint(agent.action_space) != fingerprint(old):
        return agent
    if isinstance(agent, ZeroOrder):
        return agent.replace(agent=with_action_space(agent._controller, old, new))
    if not _can_be_rebuilt(agent) or getattr(agent, "model", None) is not None:
        return agent
    is_tuned = not agent.learns and (_is_frozen_learner(agent) or _has_other_params(agent))
    return agent if is_tuned else agent.replace(action_space=new)


def with_room_for(pair: Pair, steps: int) -> Pair:
    """`pair`, with players whose buffers hold an episode of `steps`."""
    longer = {
        seat: player.replace(max_episode_length=steps)
        for seat, player in zip(SEATS, pair._players, strict=True)
        if player.learns and getattr(player, "max_episode_length", steps) < steps
    }
    return pair.replace(**longer) if longer else pair


def is_built_from_seed(agent: Agent) -> bool:
    """Whether the user's `__init__` or `setup` derives numbers from the seed."""
    cls = type(agent)
    if cls.__module__.startswith("deluca_lite.") or not _can_be_rebuilt(agent):
        return False
    built = (cls._configured(**agent.settings | {"seed": seed})._values() for seed in (0, 1))
    return not _agree(*(values | {"seed": None} for values in built))


def changed_env(env: Any, description: Described, constants: dict[str, Any]) -> Any:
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


def _has_other_params(agent: Agent) -> bool:
    """Whether they differ from those that its settings give every time."""
    untuned = agent.replace()._params()
    return not _agree(agent._params(), untuned) and _agree(untuned, agent.replace()._params())


def _can_be_rebuilt(agent: Agent) -> bool:
    return all(hasattr(agent, name) for name in agent._settings)


def _agree(first: PyTree, second: PyTree) -> bool:
    """Whether two trees hold the same numbers, to within another machine's rounding."""
    ours, theirs = _numbers(first), _numbers(second)
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and np.allclose(a, b, 1e-5, 1e-7, equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )


def _numbers(tree: PyTree) -> list[np.ndarray]:
    return [
        np.asarray(jax.random.key_data(leaf) if keys.is_key(leaf) else leaf)
        for leaf in jax.tree.leaves(tree)
        if isinstance(leaf, int | float | np.number | np.ndarray | jax.Array)
    ]
