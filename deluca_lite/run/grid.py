"""A sweep's grid: its points, their labels, and whose setting each key is."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from deluca_lite.core.agent import Agent
from deluca_lite.core.env import Env
from deluca_lite.core.errors import unknown
from deluca_lite.envs.description import Described

Grid = Mapping[str, Sequence[Any]]


def checked_grid(grid: Any) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping) or not grid or not all(isinstance(key, str) for key in grid):
        raise ValueError(f"Got the grid {grid!r}; expected a dict such as {{'gamma': [0.9, 1]}}.")
    checked = {}
    for key, values in grid.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        items = [v.tolist() if hasattr(v, "tolist") else v for v in values] if is_list else []
        if not items or len(set(map(str, items))) < len(items):
            raise ValueError(f"The grid's {key} is {values!r}; expected a list of distinct values.")
        checked[key] = items
    return checked


def points(grid: Grid) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def point_labels(grid: Grid) -> list[str]:
    return [", ".join(f"{k}={v}" for k, v in point.items()) for point in points(grid)]


def named(grid: Grid) -> Grid:
    """With functions by name, where that tells them apart. Their addresses vary by process."""
    return {key: _named(values) for key, values in grid.items()}


def _named(values: Sequence[Any]) -> Sequence[Any]:
    def name_of(value: Any) -> Any:
        name = getattr(value, "__name__", "")
        return name if name.isidentifier() and " at 0x" in str(value) else value

    names = list(map(name_of, values))
    return names if len(set(map(str, names))) == len(names) else values


def owners_of(grid: Grid, agent: Agent, env: Described) -> dict[str, tuple[str, str]]:
    """For each key, whether it is the "agent"'s or the "env"'s, and its name there."""
    keys: dict[tuple[str, str], str] = {}
    for key in grid:
        if (first := keys.setdefault(_owner(key, agent, env), key)) != key:
            raise ValueError(f"The grid's {first!r} and {key!r} are the same. Keep one of them.")
    return {key: owner for owner, key in keys.items()}


def _owner(key: str, agent: Agent, env: Described) -> tuple[str, str]:
    known = {"agent": agent._settings, "env": env._settings if isinstance(env, Env) else {}}
    owner, _, name = key.partition(".")
    if not name or owner not in known:
        owners = [owner for owner, names in known.items() if key in names]
        if len(owners) > 1:
            raise ValueError(
                f"Both agent and env have {key!r}. Write 'agent.{key}' or 'env.{key}'."
            )
        if not owners:
            raise ValueError(unknown("setting or constant", key, [*known["agent"], *known["env"]]))
        owner, name = owners[0], key
    if name == "seed":
        raise ValueError("The grid cannot vary the seed. Pass seeds=[...].")
    return owner, name
