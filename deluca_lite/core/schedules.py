"""How much experience an agent wants for each call of its `learn`."""

import dataclasses
from typing import Any

from deluca_lite.core.settings import whole_number


def _require_counts(schedule: Any, *names: str) -> None:
    for name in names:
        label = f"{type(schedule).__name__}.{name}"
        object.__setattr__(schedule, name, whole_number(label, getattr(schedule, name), 1))


@dataclasses.dataclass(frozen=True)
class Steps:
    """A `Batch` of `horizon` steps from each of `num_envs` envs, whatever the episodes do.

    A script loop has one env, so there the columns are consecutive stretches of it, and up to
    `backlog` further steps can wait for `update()`.
    """

    horizon: int
    num_envs: int = 1
    backlog: int = 1000

    def __post_init__(self) -> None:
        _require_counts(self, "horizon", "num_envs")

    @property
    def size(self) -> int:
        return self.horizon * self.num_envs

    @property
    def capacity(self) -> int:
        return self.size + self.backlog


@dataclasses.dataclass(frozen=True)
class Episodes:
    """A padded `Batch` of at least `count` whole episodes of up to `max_length` steps.

    A column may hold several episodes, one after another.
    """

    count: int = 1
    max_length: int = 1000

    def __post_init__(self) -> None:
        _require_counts(self, "count", "max_length")

    @property
    def capacity(self) -> int:
        return self.count * self.max_length


@dataclasses.dataclass(frozen=True)
class Trials:
    """The `Outcomes` of `episodes` episodes for each of `population` sets of parameters.

    The agent's `candidate` method gives those. No steps are kept.
    """

    population: int
    episodes: int = 1

    def __post_init__(self) -> None:
        _require_counts(self, "population", "episodes")

    @property
    def count(self) -> int:
        return self.population * self.episodes


Schedule = Steps | Episodes | Trials
