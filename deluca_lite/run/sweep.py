"""`sweep`: one agent over a grid of its settings and the env's constants."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from deluca_lite import registry, report
from deluca_lite.core.agent import Agent
from deluca_lite.core.files import PathLike
from deluca_lite.envs.description import Described, env_name
from deluca_lite.run.compare import Comparison, label_for
from deluca_lite.run.grid import checked_grid, named, owners_of, point_labels, points
from deluca_lite.run.scheduling import run_contenders
from deluca_lite.run.setting_up import describe_source
from deluca_lite.run.varying import at_point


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
        if not np.isfinite(merits).any():
            message = "Seeds diverged at every point, so none is best. This is only the first."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return points(self.grid)[int(np.argmax(merits))]

    def plot(self, path: PathLike | None = None, **options: Any) -> Any:
        """Plot a curve for one setting, a heat map for two, or for more the returns over time."""
        options.setdefault("title", f"{self.agent_name} on {self.env_name}")
        if sum(len(values) > 1 for values in self.grid.values()) > 2:
            return super().plot(path, **options)
        return report.plot_sweep(named(self.grid), self.score_grid, path, **options)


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

    A model-based controller keeps its model of `env` as given, whatever the constants are. A fixed
    or frozen agent keeps the params that it was trained to.

    Args:
        agent: An agent, or a name for `make_agent`.
        grid: Values for each agent setting or env constant. Where both have a name, as with `dt`,
            write "agent.dt" or "env.dt". A Gymnasium env's arguments always need "env.".
    """
    grid = checked_grid(grid)
    contenders, description = _contenders(agent, env, grid)
    options = (steps, seeds, episodes, progress, checkpoints, resume)
    file_names = dict(zip(contenders, point_labels(named(grid)), strict=True))
    entries = run_contenders(contenders, *options, file_names=file_names)
    threshold = description.reward_threshold
    return Sweep(entries, env_name(description), threshold, grid, label_for(agent))


def _contenders(agent: Any, env: Any, grid: Any) -> tuple[dict[str, tuple[Agent, Any]], Described]:
    """The agent and the env at each point, by its label."""
    env = registry.env_factory(env) if isinstance(env, str) else env
    description = describe_source(env)
    base = registry.make_agent(agent, description) if isinstance(agent, str) else agent
    if not isinstance(base, Agent):
        raise TypeError(f"Got the agent {agent!r}; expected an Agent, or a name such as 'deep'.")
    owners = owners_of(grid, base, description)
    makers = registry.inner_agent_makers(type(base), description, base.seed)
    contenders = {}
    for label, point in zip(point_labels(grid), points(grid), strict=True):
        changes: dict[str, dict[str, Any]] = {"agent": {}, "env": {}}
        for key, (owner, name) in owners.items():
            is_inner = owner == "agent" and name in makers
            changes[owner][name] = makers[name](point[key]) if is_inner else point[key]
        contenders[label] = at_point(base, changes["agent"], env, description, changes["env"])
    return contenders, description
