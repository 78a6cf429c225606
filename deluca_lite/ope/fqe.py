"""Fitted-Q evaluation (Le, Voloshin and Yue 2019)."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from deluca_lite.core import keys, memory, spaces
from deluca_lite.core.errors import DivergenceError
from deluca_lite.core.rows import take
from deluca_lite.core.settings import Fraction, NonNegative, Positive, whole_number
from deluca_lite.core.tracing import PyTree
from deluca_lite.core.trajectory import Trajectory
from deluca_lite.nets import MLP, observation_encoder
from deluca_lite.ope import fitting, table
from deluca_lite.ope.fitting import Limits, Scaling, Transitions
from deluca_lite.ope.log import Log, as_log, starts
from deluca_lite.ope.target import Policy, Target, checked, in_chunks, padded

_MOST_STATES = 100_000
_MOST_ERROR = 0.1
"""As a share of the mean reward. A settled network has about 0.01, or more if rewards are rare."""
_HORIZONS = 7
"""After this many times 1 / (1 − γ) iterations, under 0.1% of a value is missing."""


class FQE:
    """A policy's action values, fitted to a log. Pass it to `estimate` as `q`, or call it.

    Each iteration fits Q(s, a) to r + γ · Σ_a′ π(a′|s′) Q_target(s′, a′), or to r after a
    termination, and so carries rewards one step back. A table is fitted exactly, and a network by
    25 steps of Adam.

    Args:
        policy: As for `estimate`, and so are `gamma` and `epsilon_greedy`.
        hidden: The network's layer sizes; `()` or None is linear. "auto" is a table for `Discrete`
            observations, and otherwise `(64, 64)`.
        n_iters: By default a table goes on until it settles, and a network takes
            7 / ((1 − γ) · `polyak_coef`) iterations, from 200 to 5,000.
        polyak_coef: How far Q_target moves towards Q after each iteration.
        min_loss_threshold: Stop once an iteration's mean squared error is below this.
        learning_rate: For a network, as are `minibatch_size`, `max_grad_norm` and `seed`.
    """

    def __init__(
        self,
        policy: Policy,
        gamma: float = 0.99,
        epsilon_greedy: float = 0.0,
        *,
        hidden: Sequence[int] | Literal["auto"] | None = "auto",
        n_iters: int | None = None,
        polyak_coef: float = 1.0,
        min_loss_threshold: float = 0.0,
        learning_rate: float = 0.003,
        minibatch_size: int = 128,
        max_grad_norm: float = 1.0,
        seed: int = 0,
    ) -> None:
        self._target = Target(policy, epsilon_greedy)
        if reason := self._target.why_no_values():
            raise ValueError(reason)
        self._may_be_table = isinstance(hidden, str) and hidden == "auto"
        sizes: Any = (64, 64) if self._may_be_table else () if hidden is None else hidden
        self._network = MLP(sizes, "relu", output_scale=0.0)
        self.gamma = checked(Fraction, "gamma", gamma)
        self._n_iters = None if n_iters is None else whole_number("n_iters", n_iters, 1)
        if (self._n_iters or 0) >= 2**31:
            raise ValueError(
                f"n_iters is {n_iters!r}; expected less than 2**31. Leave it out for the default."
            )
        self._polyak_coef = checked(Fraction, "polyak_coef", polyak_coef)
        checked(Positive, "polyak_coef", polyak_coef)
        self._threshold = checked(NonNegative, "min_loss_threshold", min_loss_threshold)
        self._descent = {
            "learning_rate": checked(Positive, "learning_rate", learning_rate),
            "max_grad_norm": checked(Positive, "max_grad_norm", max_grad_norm),
            "minibatch_size": whole_number("minibatch_size", minibatch_size, 1),
        }
        self._seed = keys.check_seed(seed)
        self._values: Any = None
        self._influence: Any = None  # of each episode on a table's value of the start states
        self._beyond = 0.0  # the share of that value that comes after the log's time limit
        self._sample: Any = None  # a few of the log's steps, and the policy's probabilities there
        self.is_table = False
        self.warnings: tuple[str, ...] = ()
        """What the last fit could not do, in plain words. `estimate` passes these on."""

    def fit(self, log: Log | Trajectory) -> np.ndarray:
        """Fit anew, and return each iteration's mean squared error. The log is left unchanged."""
        log = as_log(log)
        obs = self._target.observations(log)
        rows, kept = _transitions(log, obs, self._target, self.gamma)
        known = (self._target.observation_space, log.observation_space)
        space: Any = next((s for s in known if s is not None), None)
        if space is None:
            space = _space_of(jax.tree.map(lambda *x: np.concatenate(x), obs, rows.next_obs))
        self._space, self._values, self._beyond = space, None, 0.0
        self.is_table = self._may_be_table and isinstance(space, Discrete)
        if self.is_table:
            episode = np.repeat(np.arange(len(log)), log.lengths)[kept]
            first = obs[starts(log.lengths)]
            values, losses, warnings = self._fit_table(rows, first, episode, _time_limit(log))
        else:
            values, losses, warnings = self._fit_network(rows, float(log.lengths.mean()))
        if not np.isfinite(losses[-1]):
            raise DivergenceError(
                f"FQE's loss became NaN or infinite in iteration {len(losses)}. Lower the learning "
                "rate, or scale the rewards and observations to fit float32.",
                len(losses),
            )
        if not warnings and (self._threshold or not self.is_table):
            q = functools.partial(in_chunks, values, pad=not self.is_table)
            warnings = _unbalanced(rows, q)
        self._values, self.warnings = values, tuple(warnings)
        picks = np.linspace(0, log.steps - 1, min(log.steps, 1000)).astype(int)
        sample = Log(*take((log.obs, log.action, log.reward), picks))
        self._sample = sample, self._target.probs(take(obs, picks))
        return losses

    def __call__(self, obs: Any) -> np.ndarray:
        """The action values of a batch of observations, `[observations, actions]`."""
        if self._values is None:
            raise RuntimeError("This FQE has not been fitted. Call fit(log) first.")
        obs = spaces.to_jax(self._space, obs, "observation", batched=True)
        first, one = (jax.tree.leaves(tree)[0] for tree in (obs, spaces.example(self._space)))
        if first.ndim != one.ndim + 1:
            raise ValueError(f"Got observations of shape {first.shape}; expected a batch of them.")
        return in_chunks(self._values, obs, pad=not self.is_table)

    def _fit_table(
        self, rows: Transitions, first: np.ndarray, episode: np.ndarray, time_limit: int | None
    ) -> tuple[Any, np.ndarray, list[str]]:
        offset = int(self._space.start)
        rows = rows._replace(obs=rows.obs - offset, next_obs=rows.next_obs - offset)
        first_choices = np.zeros((self._space.n, rows.next_probs.shape[1]))
        np.add.at(first_choices, first - offset, self._target.probs(first) / len(first))
        limits = Limits(self._n_iters or fitting.MOST_SWEEPS, self._polyak_coef, self._threshold)
        fit = table.fit(rows, first_choices, limits, time_limit)
        self._influence, self._beyond = np.bincount(episode, fit.influence, len(first)), fit.beyond
        warnings = [] if fit.has_settled else [_unsettled(len(fit.losses))]
        if fit.unknown > 0.01:
            warnings.append(
                f"With a (discounted) chance of {fit.unknown:.0%}, an episode of the target takes "
                "an action that the log never shows in that state. All that follows is valued at 0."
            )
        return lambda obs: fit.table[obs - offset], fit.losses.astype(np.float64), warnings

    def _fit_network(self, rows: Transitions, length: float) -> tuple[Any, np.ndarray, list[str]]:
        encoder, steps = observation_encoder(self._space), len(rows.reward)
        horizon = 1 / (1 - self.gamma) if self.gamma < 1 else math.inf
        needed = _HORIZONS * (horizon if self.gamma < 1 else length) / self._polyak_coef
        n_iters = self._n_iters or int(np.clip(round(needed), 200, 5000))

        sample = take(rows.obs, np.linspace(0, steps - 1, min(steps, 10_000)).astype(int))
        features = in_chunks(jax.jit(jax.vmap(encoder)), sample, pad=False)
        is_binary = np.isin(features, (0, 1)).all(axis=0)
        spread = np.where(is_binary | (np.ptp(features, axis=0) == 0), 1, features.std(axis=0))
        size = abs(rows.reward.mean()) * min(horizon, length) + rows.reward.std()
        scaling = Scaling(np.where(is_binary, 0, features.mean(axis=0)), spread, size or 1.0)
        low, high = float(rows.reward.min()), float(rows.reward.max())
        bounds = (low * horizon if low < 0 else 0.0, high * horizon if high > 0 else 0.0)

        model = (self._network, encoder)
        limits = Limits(n_iters, self._polyak_coef, self._threshold)
        arguments = (padded(rows), steps, scaling, bounds, limits, self._seed)
        params, *report = fitting.fit_network(
            *model, *arguments, **self._descent, capacity=max(n_iters, 5000)
        )
        losses, count, stopped = memory.read_back(report)
        warnings = [] if stopped or n_iters >= needed / 2 else [_unsettled(n_iters)]
        unseen = np.bincount(rows.action, minlength=rows.next_probs.shape[1]) == 0
        if (share := ((rows.discount > 0) * rows.next_probs[:, unseen].sum(axis=1)).mean()) > 0.01:
            warnings.append(
                f"At {share:.0%} of its steps the target takes an action that the log never "
                "shows, and whose value is unknown."
            )
        values = functools.partial(fitting.network_values, *model, params, scaling)
        return values, losses[:count].astype(np.float64), warnings


def _unsettled(count: int) -> str:
    return (
        f"FQE stopped after {count:,} iterations, which may be too few for distant rewards to "
        "count. Raise n_iters, or lower gamma."
    )


def _unbalanced(rows: Transitions, q: Callable[[PyTree], np.ndarray]) -> list[str]:
    """A value adds up the errors of its steps as it does their rewards, so compare those two."""
    aims = rows.reward + rows.discount * (rows.next_probs * q(rows.next_obs)).sum(axis=1)
    error = abs((aims - q(rows.obs)[np.arange(len(aims)), rows.action]).mean())
    reward = np.abs(rows.reward).mean()
    if not error > _MOST_ERROR * reward > 0:
        return []
    return [
        "FQE's values have not settled: an average step still differs from its target by "
        f"{error / reward:.2g} times an average reward. If the losses grow, it diverged: lower "
        "gamma. Else raise n_iters, or lower min_loss_threshold."
    ]


def _time_limit(log: Log) -> int | None:
    """The length of the longest episodes, if one of them timed out."""
    longest = int(log.lengths.max())
    timed_out = log.lengths[log.truncated[log.lengths.cumsum() - 1]]
    return longest if longest in timed_out else None


def _transitions(log: Log, obs: PyTree, target: Target, gamma: float) -> tuple[Transitions, Any]:
    """The steps whose outcome is known, and their rows. A last one may lack its `next_obs`."""
    kept: Any = slice(None)
    if log.next_obs is None:
        following = np.arange(1, log.steps + 1)
        following[log.lengths.cumsum() - 1] -= 1
        next_obs = take(obs, following)
        kept = log.terminated | (following > np.arange(log.steps))
        if not kept.any():
            raise ValueError("FQE needs next observations, or episodes of more than one step.")
    else:
        next_obs = target.observations(log, "next_obs")
    probs = target.probs(next_obs)
    action = target.action_indices(log, probs.shape[1])
    discount = np.where(log.terminated, 0.0, gamma)
    return take(Transitions(obs, action, log.reward, next_obs, discount, probs), kept), kept


def _space_of(values: PyTree) -> Space:
    """A space for observations whose own is not known. Single whole numbers are states."""
    if isinstance(values, dict):
        return Dict({key: _space_of(part) for key, part in values.items()})
    if isinstance(values, tuple):
        return Tuple([_space_of(part) for part in values])
    if values.ndim == 1 and values.dtype.kind in "iu":
        low, high = int(values.min()), int(values.max())
        if low >= -_MOST_STATES and high < _MOST_STATES:
            return Discrete(high - min(low, 0) + 1, start=min(low, 0))
    return Box(-np.inf, np.inf, values.shape[1:])
