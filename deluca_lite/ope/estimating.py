"""`estimate`: from a log and a policy to a value, its interval and its warnings."""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from deluca_lite.core import keys
from deluca_lite.core.errors import unknown
from deluca_lite.core.rows import take
from deluca_lite.core.settings import Fraction
from deluca_lite.core.trajectory import Trajectory
from deluca_lite.ope import diagnostics, estimators
from deluca_lite.ope.bootstrap import Bootstrap
from deluca_lite.ope.diagnostics import WeakSupportWarning
from deluca_lite.ope.fqe import FQE
from deluca_lite.ope.log import Log, as_log, starts, times
from deluca_lite.ope.results import Estimate, Estimates
from deluca_lite.ope.target import Policy, Target, checked, in_chunks

METHODS = ("is", "wis", "dm", "dr")

_LEFT_OUT = {
    "dm": "The interval covers only which states are scored. It leaves out the error of Q, which "
    "is usually far larger.",
    "table": "The interval covers the chance in the table's entries. It leaves out what the log "
    "never shows, and that an observation may not be the whole state.",
    "dr": "The interval takes Q as given, and leaves out its errors where the log has no weight. "
    "The estimate is unbiased only if Q was fitted to other episodes than those scored.",
}


def estimate(
    log: Log | Trajectory,
    policy: Policy,
    method: str,
    gamma: float = 0.99,
    epsilon_greedy: float = 0.0,
    q: Callable[[Any], Any] | None = None,
    split_by_episode: bool = True,
    *,
    wis_mean: Literal["all", "running"] = "all",
    seed: int = 0,
) -> Estimate:
    """How `policy` would do, from the log of another. Warns where the log cannot support it.

    Args:
        policy: An agent without memory, as it acts while exploring, or a function from a batch of
            observations to action probabilities.
        method: "is" (importance sampling), "wis" (weighted importance sampling), "dm" (the direct
            method) or "dr" (doubly robust).
        epsilon_greedy: Mix the policy with this share of uniformly random actions.
        q: For DM and DR, a function from a batch of observations to action values, such as a
            fitted `FQE`. By default one is fitted to the log.
        split_by_episode: False scores each row by itself, as for a contextual bandit.
        wis_mean: Which episodes' weights WIS divides by: "all", or as in RLlib those "running".
        seed: For the bootstrap and FQE.
    """
    if method not in METHODS:
        raise ValueError(unknown("method", method, METHODS))
    if wis_mean not in ("all", "running"):
        raise ValueError(unknown("wis_mean", wis_mean, ("all", "running")))
    scoring = _Scoring(log, Target(policy, epsilon_greedy), gamma, q, split_by_episode, seed)
    if reason := scoring.why_not(method):
        raise ValueError(f"{method.upper()} is not available. {reason}")
    result = scoring.estimate(method, keep_finished=wis_mean == "all")
    for text in result.warnings:
        warnings.warn(f"{method.upper()}: {text}", WeakSupportWarning, stacklevel=2)
    return result


def estimate_all(
    log: Log | Trajectory,
    policy: Policy,
    gamma: float = 0.99,
    epsilon_greedy: float = 0.0,
    q: Callable[[Any], Any] | None = None,
    split_by_episode: bool = True,
    *,
    seed: int = 0,
) -> Estimates:
    """`estimate` by every method that applies, with one fit of Q. Warnings are in the result."""
    scoring = _Scoring(log, Target(policy, epsilon_greedy), gamma, q, split_by_episode, seed)
    reasons = {method: reason for method in METHODS if (reason := scoring.why_not(method))}
    if len(reasons) == len(METHODS):
        raise ValueError(" ".join(["No method is available.", *dict.fromkeys(reasons.values())]))
    return Estimates({m: scoring.estimate(m) for m in METHODS if m not in reasons}, reasons)


class _Scoring:
    """One log and one target. What several methods need is computed once."""

    def __init__(
        self, log: Any, target: Target, gamma: float, q: Any, by_episode: bool, seed: int
    ) -> None:
        self.log, self.target, self.q = as_log(log), target, q
        self.gamma, self.seed = checked(Fraction, "gamma", gamma), int(keys.check_seed(seed))
        self.by_episode = checked(bool, "split_by_episode", by_episode)
        if not (q is None or callable(q)):
            raise TypeError("q must be a function from a batch of observations to action values.")
        if isinstance(q, FQE) and self.by_episode and q.gamma != self.gamma:
            raise ValueError(f"q was fitted with gamma={q.gamma}, but gamma is {self.gamma}.")
        if isinstance(q, FQE) and (fitted := q._target.epsilon) != target.epsilon:
            raise ValueError(f"q was fitted with epsilon_greedy={fitted}, not {target.epsilon}.")
        episodes, finished = self.log.lengths, self.log.finished
        self.rows: Any = slice(None)
        if self.by_episode and finished.any() and not finished.all():
            self.rows, episodes = np.repeat(finished, episodes), episodes[finished]
        self.lengths = episodes if self.by_episode else np.ones(self.log.steps, int)
        self.bootstrap = Bootstrap(episodes, self.by_episode, self.seed)
        self.rewards = self.log.reward[self.rows]

    def why_not(self, method: str) -> str | None:
        if method != "dm" and self.log.log_prob is None:
            return (
                "The log lacks the probability with which each action was chosen (action_prob or "
                "action_logp), so steps cannot be reweighted. Only DM works without it."
            )
        return self.target.why_no_values() if method in ("dm", "dr") else None

    def estimate(self, method: str, keep_finished: bool = True) -> Estimate:
        resampled, left_out = None, _LEFT_OUT.get(method)
        if method == "dm":
            values = self.values[1][starts(self.lengths)]
            if self.by_episode and isinstance(self.q, FQE) and self.q.is_table:
                resampled = self.bootstrap.means(values) + self._refits(self.q._influence)
                left_out = _LEFT_OUT["table"]
        else:
            arguments = (self.rewards, self.log_rho, self.lengths, self.gamma)
            if method == "is":
                values = estimators.importance_sampling(*arguments)
            elif method == "dr":
                values = estimators.doubly_robust(*arguments, *self.values)
            else:
                weighted = estimators.WeightedImportanceSampling(*arguments, keep_finished)
                values = weighted.values
                resampled = weighted.resampled(self.bootstrap.groups, self.bootstrap.counts)
        resampled = self.bootstrap.means(values) if resampled is None else resampled
        discounted = self.gamma ** times(self.lengths) * self.rewards
        returns = np.add.reduceat(discounted, starts(self.lengths))
        resampled_returns = self.bootstrap.means(returns)

        size = float(len(values))
        if self.log.log_prob is not None:
            size = estimators.effective_sample_size(self.log_rho, self.lengths)
        problems = list(self._problems(method, size))
        notes = [left_out] if left_out else []
        if self.by_episode and (unfinished := diagnostics.of_unfinished(self.log)):
            text, matters = unfinished
            (problems if matters else notes).append(text)
        return Estimate(
            method=method,
            v_behavior=float(returns.mean()),
            v_target=float(values.mean()),
            v_behavior_std=float(returns.std()),
            v_target_std=float(values.std()),
            v_behavior_se=self.bootstrap.standard_error(resampled_returns),
            v_target_se=self.bootstrap.standard_error(resampled),
            interval=self.bootstrap.interval(resampled),
            behavior_interval=self.bootstrap.interval(resampled_returns),
            delta_interval=self.bootstrap.interval(resampled - resampled_returns),
            effective_sample_size=size,
            count=len(values),
            split_by_episode=self.by_episode,
            warnings=tuple(problems),
            notes=tuple(notes),
        )

    def _refits(self, influence: np.ndarray) -> np.ndarray:
        """How DM would move if its table were fitted to each resample, by the delta method."""
        bootstrap = Bootstrap(np.ones(len(influence), int), True, self.seed)
        return len(influence) * bootstrap.means(influence - influence.mean())

    def _problems(self, method: str, size: float) -> Iterator[str]:
        count, unit = len(self.lengths), "episodes" if self.by_episode else "rows"
        fqe = self.q if method in ("dm", "dr") and isinstance(self.q, FQE) else None
        # A table knows exactly which of the target's moves the log lacks, whatever the weights.
        if self.log.log_prob is None or (method == "dm" and fqe and fqe.is_table):
            yield from diagnostics.of_sample_size(count, count, unit, method)
        else:
            yield from diagnostics.of_sample_size(size, count, unit, method)
            if method != "dm":
                yield from diagnostics.of_weights(self.log_ratios, self.log_rho, self.lengths)
        if not self.target.is_discrete:
            yield from diagnostics.of_continuous_actions(self.log, self.target.outside(self.log))
        if fqe:
            yield from fqe.warnings
            if method == "dm" and fqe.gamma > 0:  # DR allows any Q
                sample, fitted = fqe._sample
                probs = self.target.probs(self.target.observations(sample))
                yield from diagnostics.of_other_policy(fitted, probs)
            if self.by_episode:
                scored = self.log if isinstance(self.rows, slice) else self.log[self.log.finished]
                yield from diagnostics.of_time_limits(scored, self.gamma, method, fqe._beyond)

    @functools.cached_property
    def obs(self) -> Any:
        return self.target.observations(self.log)

    @functools.cached_property
    def choices(self) -> tuple[np.ndarray, np.ndarray]:
        """The target's probabilities at every row of the log, and the logged actions' indices."""
        probs = self.target.probs(self.obs)
        return probs, self.target.action_indices(self.log, probs.shape[1])

    @functools.cached_property
    def log_ratios(self) -> np.ndarray:
        if self.target.is_discrete:
            probs, actions = self.choices
            with np.errstate(divide="ignore"):
                log_probs = np.log(probs[np.arange(len(actions)), actions])
        else:
            log_probs = self.target.log_densities(self.log, self.obs)
        return (log_probs - self.log.log_prob)[self.rows]

    @functools.cached_property
    def log_rho(self) -> np.ndarray:
        return estimators.log_weights(self.log_ratios, self.lengths)

    @functools.cached_property
    def values(self) -> tuple[np.ndarray, np.ndarray]:
        """Q(s, a) and V(s) of each scored row."""
        (probs, actions), obs = take((self.choices, self.obs), self.rows)
        if self.q is None:
            gamma = self.gamma if self.by_episode else 0.0  # a row's value is its reward
            self.q = FQE(self.target.policy, gamma, self.target.epsilon, seed=self.seed)
            self.q.fit(self.log)
        q = in_chunks(self.q, obs, pad=False)
        if q.shape != probs.shape or not np.isfinite(q).all():
            came = f"the shape {q.shape}" if q.shape != probs.shape else "NaN or infinity"
            raise ValueError(
                f"q gave {came}; expected {probs.shape}: a finite value for each observation and "
                "action."
            )
        return q[np.arange(len(actions)), actions], (probs * q).sum(axis=1)
