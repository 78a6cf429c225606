"""`compare`: several agents on one env, over several seeds."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from deluca_lite import registry, report
from deluca_lite.core.agent import Agent
from deluca_lite.core.files import PathLike
from deluca_lite.envs.description import env_name
from deluca_lite.run.scheduling import run_contenders
from deluca_lite.run.setting_up import describe_source


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. It prints as a table.

    Attributes:
        entries: Each contender's scores, training episodes, times and failures.
        threshold: The mean return at which the env counts as solved, if it has one.
    """

    entries: Sequence[report.Entry]
    env_name: str
    threshold: float | None

    @property
    def scores(self) -> dict[str, np.ndarray]:
        """For each name, each seed's final evaluation mean. NaN where a seed diverged."""
        return {entry.label: entry.scores for entry in self.entries}

    @property
    def curves(self) -> list[report.Curve]:
        """The training episodes of each seed of each learner."""
        return [curve for entry in self.entries if entry.learns for curve in entry.curves]

    def plot(self, path: PathLike | None = None, **options: Any) -> Any:
        """Plot the returns to a PNG, SVG or PDF file, or into `ax=`. See `report.plot_returns`."""
        fixed = {e.label: float(e.scores.mean()) for e in self.entries if not e.learns}
        options = {
            "references": fixed,
            "threshold": self.threshold,
            "title": self.env_name,
        } | options
        return report.plot_returns(self.curves, path, **options)

    def __repr__(self) -> str:
        return report.format_table(self.entries, self.threshold)


def compare(
    agents: Sequence[str | Agent] | Mapping[str, str | Agent],
    env: Any,
    steps: int,
    seeds: int | Sequence[int] = 10,
    *,
    episodes: int = 100,
    progress: bool | None = None,
    checkpoints: PathLike | None = None,
    resume: bool = False,
) -> Comparison:
    """Train each agent afresh for each seed, and evaluate its final params.

    Args:
        agents: Names for `make_agent`, or a dict from a label to an agent or such a name.
            `agent.frozen()` enters a trained agent as it is. A `Pair` is scored as
            "label: first" and "label: second".
        env: As for `train`.
        steps: For each seed of each learner.
        seeds: How many, counting from 0, or which.
        episodes: In each evaluation. For one seed, every agent meets the same starts.
        progress: Whether to show a bar. By default, only on a terminal.
        checkpoints: A folder that gets a checkpoint of each run as it finishes.
        resume: Keep the runs that `checkpoints` holds, instead of refusing to write over them.
    """
    env = registry.env_factory(env) if isinstance(env, str) else env
    description = describe_source(env)
    contenders = {
        label: (registry.make_agent(agent, description) if isinstance(agent, str) else agent, env)
        for label, agent in _labelled(agents).items()
    }
    options = (steps, seeds, episodes, progress, checkpoints, resume)
    entries = run_contenders(contenders, *options, by_player=True)
    return Comparison(entries, env_name(description), description.reward_threshold)


def _labelled(agents: Any) -> dict[str, Any]:
    if isinstance(agents, str) or not isinstance(agents, Collection) or not len(agents):
        raise ValueError(f"Got the agents {agents!r}; expected a list such as ['deep', 'ars'].")
    if isinstance(agents, Mapping):
        labels, agents = list(map(str, agents)), list(agents.values())
    else:
        labels = [label_for(agent) for agent in agents]
    if len(set(labels)) < len(labels):
        raise ValueError(
            f"Got the agents {labels}; expected each once. To compare two of a kind, pass a dict "
            "from a label to an agent."
        )
    return dict(zip(labels, agents, strict=True))


def label_for(agent: Any) -> str:
    return agent if isinstance(agent, str) else type(agent).__name__
