"""A log in memory: its rows checked, and gathered into episodes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from gymnasium import Space

from deluca_lite.core import spaces
from deluca_lite.core.files import PathLike
from deluca_lite.core.rows import take
from deluca_lite.core.tracing import PyTree, same_structure
from deluca_lite.core.trajectory import Trajectory
from deluca_lite.ope import native

_ROUNDING = 1e-5
"""How far above 0 the logarithm of a certain action's probability may be."""


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where rows came from, so that a message can point at one."""

    source: str = "The log"
    lines: np.ndarray | None = None
    columns: Mapping[str, str | list[str]] = dataclasses.field(default_factory=dict)
    """The file's name for each field, or its names where a field spans several columns."""
    logs_unclipped_actions: bool = False

    def error(self, row: int | np.integer, field: str, problem: str, entry: int = 0) -> ValueError:
        place = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        names = self.columns.get(field, field)
        column = names if isinstance(names, str) else names[entry]
        return ValueError(f"{self.source}, {place}, column {column!r}: {problem}")

    def require(self, sound: np.ndarray, values: np.ndarray, field: str, expected: str) -> None:
        """Raise about the first of `values` that is not `sound`."""
        if not sound.all():
            first = int(np.argmin(sound))
            row, entry = divmod(first, sound.size // len(sound))
            value = values.flat[first] if sound.shape == values.shape else values[row]
            raise self.error(row, field, f"got {value.tolist()}; expected {expected}.", entry)

    def take(self, rows: Any) -> Self:
        return self if self.lines is None else dataclasses.replace(self, lines=self.lines[rows])


class Log:
    """Logged episodes, one after another: each field is an array with a row for each step.

    `len(log)` counts episodes and `log.steps` rows; `log[3]` and `log[:10]` are smaller logs.

    Args:
        obs: What the controller saw: an array, or a dict or tuple of arrays. So is `action`.
        next_obs: What each step led to. Without it, the episode's next row tells.
        terminated: Whether the step ended its episode for good.
        truncated: Whether a time limit cut the episode off there.
        log_prob: The logarithm of the probability, or density, with which the action was chosen.
        episode: A label for each row, where episodes are interleaved or end without a flag.

    Attributes:
        lengths: The steps of each episode.
        suspected_time_limit: The length at which many episodes end, in a file that does not tell
            time-outs from terminations.
    """

    def __init__(
        self,
        obs: PyTree,
        action: PyTree,
        reward: Any,
        next_obs: PyTree = None,
        terminated: Any = None,
        truncated: Any = None,
        log_prob: Any = None,
        *,
        episode: Any = None,
        observation_space: Space | None = None,
        action_space: Any = None,
        _origin: Origin | None = None,
    ) -> None:
        origin = _origin or Origin()
        if np.ndim(reward) != 1 or not len(reward):
            raise ValueError(
                f"{origin.source} has rewards of shape {np.shape(reward)}; expected one for each "
                "step, and at least one step."
            )
        check = _Checker(origin, len(reward))
        terminated = check.flags(terminated, "terminated")
        truncated = check.flags(truncated, "truncated")
        order, self.lengths = _gather(check.labels(episode), terminated | truncated)

        self.obs: PyTree = take(check.tree(obs, "obs"), order)
        self.action: PyTree = take(check.tree(action, "action"), order)
        self.reward: np.ndarray = check.floats(reward, "reward")[order]
        self.next_obs: PyTree = take(check.tree(next_obs, "next_obs"), order)
        self.terminated: np.ndarray = terminated[order]
        self.truncated: np.ndarray = truncated[order]
        self.log_prob: np.ndarray | None = take(check.floats(log_prob, "log_prob"), order)
        self.observation_space = observation_space
        self.action_space = None if action_space is None else spaces.as_space(action_space)
        self.suspected_time_limit: int | None = None
        self._origin = origin.take(order)

        if self.next_obs is not None and not _alike(self.obs, self.next_obs):
            shapes = [jax.tree.map(lambda x: x.shape[1:], o) for o in (self.next_obs, self.obs)]
            raise origin.error(0, "next_obs", "got the shape {}; expected {}.".format(*shapes))
        is_whole = all(leaf.dtype.kind != "f" for leaf in jax.tree.leaves(self.action))
        if is_whole or spaces.is_finite_set(self.action_space):
            self._require_probabilities()

    @classmethod
    def from_trajectory(cls, trajectory: Trajectory) -> Self:
        """The steps of a `rollout`. Each env's last episode is kept, and mostly unfinished."""
        if len(shape := np.shape(trajectory.reward)) != 2:
            raise ValueError(f"The rewards have shape {shape}; expected [length, num_envs].")

        def by_env(values: Any) -> np.ndarray:
            return np.swapaxes(np.asarray(values), 0, 1).reshape(-1, *np.shape(values)[2:])

        fields = jax.tree.map(by_env, tuple(trajectory), is_leaf=lambda x: isinstance(x, list))
        return cls(*fields, episode=np.repeat(np.arange(shape[1]), shape[0]))

    @property
    def steps(self) -> int:
        return len(self.reward)

    @property
    def finished(self) -> np.ndarray:
        """For each episode, whether it ran to a termination or a time limit."""
        return (self.terminated | self.truncated)[self.lengths.cumsum() - 1]

    def returns(self, gamma: float = 1.0) -> np.ndarray:
        """Each episode's discounted sum of rewards."""
        discounted = gamma ** times(self.lengths) * self.reward
        return np.add.reduceat(discounted, starts(self.lengths))

    def save(self, path: PathLike) -> None:
        """Write the log to one safetensors file, which `read_log` opens."""
        native.write(path, self)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, episodes: Any) -> Self:
        chosen = np.atleast_1d(np.arange(len(self))[episodes])
        lengths = self.lengths[chosen]
        rows = np.repeat(starts(self.lengths)[chosen], lengths) + times(lengths)
        part = type(self)(
            *take([getattr(self, name) for name in Trajectory._fields], rows),
            episode=np.repeat(np.arange(len(chosen)), lengths),
            observation_space=self.observation_space,
            action_space=self.action_space,
            _origin=self._origin.take(rows),
        )
        part.suspected_time_limit = self.suspected_time_limit
        return part

    def __repr__(self) -> str:
        known = "without" if self.log_prob is None else "with"
        return f"Log(episodes={len(self)}, steps={self.steps}, {known} action probabilities)"

    def _require_probabilities(self) -> None:
        """Only a density may be above 1, so call this once the actions are known to be discrete."""
        if self.log_prob is not None:
            probs = np.exp(np.minimum(self.log_prob, 700)).round(9)
            expected = "a probability of at most 1, since the actions are discrete"
            self._origin.require(self.log_prob <= _ROUNDING, probs, "log_prob", expected)


def as_log(log: Log | Trajectory) -> Log:
    if isinstance(log, Trajectory):
        return Log.from_trajectory(log)
    if not isinstance(log, Log):
        raise TypeError(
            f"Got {type(log).__name__} as the log; expected a Log, as from read_log(path), or a "
            "Trajectory, as from rollout."
        )
    return log


def starts(lengths: np.ndarray) -> np.ndarray:
    """The row at which each episode begins."""
    return lengths.cumsum() - lengths


def times(lengths: np.ndarray) -> np.ndarray:
    """For each row, the steps that came before it in its episode."""
    return np.arange(lengths.sum()) - np.repeat(starts(lengths), lengths)


def order_of_appearance(labels: np.ndarray) -> np.ndarray:
    """For each row, the first row that has its label."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first[inverse]


def _gather(labels: np.ndarray, ends: np.ndarray) -> tuple[Any, np.ndarray]:
    """An order of the rows that keeps episodes together, and the episodes' lengths."""
    rank = order_of_appearance(labels)
    order = slice(None) if (np.diff(rank) >= 0).all() else np.argsort(rank, kind="stable")
    is_last = ends[order] | (np.diff(rank[order], append=-1) != 0)
    return order, np.diff(np.flatnonzero(is_last), prepend=-1)


def _alike(first: PyTree, second: PyTree) -> bool:
    return same_structure(first, second) and jax.tree.all(
        jax.tree.map(lambda a, b: a.shape == b.shape, first, second)
    )


@dataclasses.dataclass(frozen=True)
class _Checker:
    """Turns the arguments of `Log` into arrays with `count` rows."""

    origin: Origin
    count: int

    def tree(self, values: PyTree, field: str) -> PyTree:
        return jax.tree.map(
            lambda leaf: self.numbers(leaf, field), values, is_leaf=lambda x: isinstance(x, list)
        )

    def numbers(self, values: Any, field: str) -> np.ndarray:
        array = self._rows(values, field)
        if array.dtype.kind not in "biuf" or not array.size:
            raise self.origin.error(0, field, f"got {array[0]!r:.80}; expected numbers.")
        self.origin.require(np.isfinite(array), array, field, "a finite number")
        return array

    def floats(self, values: Any, field: str) -> Any:
        if values is None:
            return None
        return self._one_each(self.numbers(values, field), field).astype(np.float64, copy=False)

    def flags(self, values: Any, field: str) -> np.ndarray:
        if values is None:
            return np.zeros(self.count, bool)
        array = self._one_each(self.numbers(values, field), field)
        self.origin.require((array == 0) | (array == 1), array, field, "true or false")
        return array.astype(bool)

    def labels(self, values: Any) -> np.ndarray:
        if values is None:
            return np.zeros(self.count, int)
        return self._one_each(self._rows(values, "episode"), "episode")

    def _rows(self, values: Any, field: str) -> np.ndarray:
        array = np.asarray(values)
        if array.shape[:1] != (self.count,):
            raise ValueError(
                f"{self.origin.source}, column {field!r}: got the shape {array.shape}; expected "
                f"a row for each of the {self.count:,} rewards."
            )
        return array

    def _one_each(self, array: np.ndarray, field: str) -> np.ndarray:
        if array.ndim != 1:
            raise self.origin.error(0, field, f"got {array[0].tolist()!r:.80}; expected one value.")
        return array
