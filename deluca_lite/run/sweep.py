"""`sweep`: one agent over a grid of its settings and the env's constants."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from deluca_lite import registry, report
from deluca_lite.core.agent import Agent
from deluca_lite.core.env import Env
from deluca_lite.core.errors import unknown
from deluca_lite.core.files import PathLike
from deluca_lite.envs.description import Described, env_name
from deluca_lite.run.compare import Comparison, label_for
from deluca_lite.run.scheduling import run_contenders
from deluca_lite.run.setting_up import describe_source


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sweep(Comparison):
    """The result of `sweep`: a `Comparison` whose names read "gamma=0.9, masscart=2.0"."""

    grid: Mapping[str, Sequence[Any]]
    agent_name: str

    @property
    def score_grid(self) -> np.ndarray:
        """The scores, with an axis for each key of `grid` and a last one for the seeds."""
        return np.reshape(list(self.scores.values()), (*map(len, self.grid.values()), -1))

    @property
    def best(self) -> dict[str, Any]:
        """The point with the highest interquartile mean. Having been picked, its score flatters."""
        merits = [report.interquartile_mean(scores).value for scores in self.scores.values()]
        return _points(self.grid)[int(np.argmax(np.nan_to_num(merits, nan=-np.inf)))]

    def plot(self, path: PathLike | None = None, **options: Any) -> Any:
        """Plot a curve for one setting, a heat map for two, or for more the returns over time."""
        options.setdefault("title", f"{self.agent_name} on {self.env_name}")
        if sum(len(values) > 1 for values in self.grid.values()) > 2:
            return super().plot(path, **options)
        return report.plot_sweep(self.grid, self.score_grid, path, **options)


def sweep(
    agent: str | Agent,
    env: Any,
    grid: Mapping[str, Iterable[Any]],
    steps: int,
    seeds: int | Sequence[int] = 10,
    *,
    episodes: int = 100,
    progress: bool | None = None,
    checkpoints: PathLike | None = None,
    resume: bool = False,
) -> Sweep:
    """`compare`, over every combination of the values in `grid`.

    A model-based controller keeps its model of `env` as given, whatever the constants are.

    Args:
        agent: An agent, or a name for `make_agent`.
        grid: Values for each agent setting or env constant. Where both have a name, as with `dt`,
            write "agent.dt" or "env.dt". A Gymnasium env's arguments always need "env.".
    """
    grid = _checked(grid)
    contenders, description = _contenders(agent, env, grid)
    entries = run_contenders(contenders, steps, seeds, episodes, progress, checkpoints, resume)
    threshold = description.reward_threshold
    return Sweep(entries, env_name(description), threshold, grid, label_for(agent))


def _contenders(agent: Any, env: Any, grid: Any) -> tuple[dict[str, tuple[Agent, Any]], Described]:
    """The agent and the env at each point, by its label."""
    env = registry.env_factory(env) if isinstance(env, str) else env
    description = describe_source(env)
    base = registry.make_agent(agent, description) if isinstance(agent, str) else agent
    if not isinstance(base, Agent):
        raise TypeError(f"Got the agent {agent!r}; expected an Agent, or a name such as 'deep'.")
    owners = {key: _owner(key, base, description) for key in grid}
    makers = registry.inner_agent_makers(type(base), description, base.seed)
    contenders = {}
    for label, point in zip(point_labels(grid), _points(grid), strict=True):
        changes: dict[str, dict[str, Any]] = {"agent": {}, "env": {}}
        for key, (owner, name) in owners.items():
            is_inner = owner == "agent" and name in makers
            changes[owner][name] = makers[name](point[key]) if is_inner else point[key]
        if "max_steps" in changes["env"] and "max_episode_length" in base._settings and base.learns:
            changes["agent"].setdefault("max_episode_length", changes["env"]["max_steps"])
        contenders[label] = (
            _changed_agent(base, changes["agent"]),
            _changed_env(env, description, changes["env"]),
        )
    return contenders, description


def _checked(grid: Any) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping) or not grid:
        raise ValueError(f"Got the grid {grid!r}; expected a dict such as {{'gamma': [0.9, 1]}}.")
    checked = {}
    for key, values in grid.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        items = [v.tolist() if hasattr(v, "tolist") else v for v in values] if is_list else []
        if not items or len(set(map(str, items))) < len(items):
            raise ValueError(f"The grid's {key} is {values!r}; expected a list of distinct values.")
        checked[key] = items
    return checked


def point_labels(grid: Mapping[str, Sequence[Any]]) -> list[str]:
    return [", ".join(f"{key}={value}" for key, value in point.items()) for point in _points(grid)]


def _points(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _owner(key: str, agent: Agent, env: Described) -> tuple[str, str]:
    """Whether a key of the grid is the "agent"'s or the "env"'s, and its name there."""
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


def _changed_agent(agent: Agent, settings: dict[str, Any]) -> Agent:
    is_frozen = not agent.learns and agent.schedule() is not None
    if not is_frozen:
        return agent.replace(**settings) if settings else agent
    changed = copy.copy(agent)  # a new one would lack the trained params
    for name, value in settings.items():
        setattr(changed, name, value)
    return changed


def _changed_env(env: Any, description: Described, constants: dict[str, Any]) -> Any:
    if isinstance(description, Env):
        return description.replace(**constants) if constants else description
    if not constants:
        return env
    if not callable(env):
        raise ValueError(
            f"The grid varies {', '.join(constants)}, but a Gymnasium env cannot be copied. Pass "
            "its name, such as 'gym:Pendulum-v1', or a factory that takes those arguments."
        )
    return functools.partial(env, **constants)
