"""From the columns of another tool's file to a `Log`: what the JSON and CSV readers share."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np

from deluca_lite.core.rows import take
from deluca_lite.ope.log import Log, Origin, order_of_appearance, starts, times

_LEAST_LOG_PROB = -20.0
"""Below this, a writer may have rounded the probability itself to 0."""


def assemble(columns: dict[str, Any], origin: Origin) -> Log:
    """The log in `columns`, which are arguments of `Log` or else `prob`, `done` and `step`."""
    columns = dict(columns)
    for field in ("prob", "log_prob", "done", "step", "reward"):
        if field in columns:
            values = columns[field]
            if values.ndim != 1:
                raise origin.error(0, field, f"got {values[0].tolist()!r:.80}; expected one value.")
            origin.require(np.isfinite(values), values, field, "a finite number")
    if "prob" in columns:
        columns["log_prob"] = _log_probs(columns.pop("prob"), columns.get("log_prob"), origin)
        origin = _renamed(origin, "prob", "log_prob")
    if "step" in columns and "episode" in columns:
        order = _order_by_step(columns["episode"], columns["step"])
        columns, origin = take(columns, order), origin.take(order)
    step, done = columns.pop("step", None), columns.pop("done", None)
    if step is not None and "episode" not in columns and (step[1:] == step.min()).any():
        columns["episode"] = np.cumsum(step == step.min())

    tells_time_outs = "truncated" in columns or ("terminated" in columns and done is not None)
    is_unflagged = done is None and not {"terminated", "truncated"} & columns.keys()
    if done is not None:
        origin.require((done == 0) | (done == 1), done, "done", "true or false")
        columns.setdefault("terminated", (done == 1) & (columns.get("truncated", 0) == 0))
        columns.setdefault("truncated", (done == 1) & (columns["terminated"] == 0))
    log = Log(**columns, _origin=origin)
    if is_unflagged and "episode" in columns:
        log.terminated[log.lengths.cumsum() - 1] = True
    if not tells_time_outs:
        log.suspected_time_limit = _suspect_time_limit(log)
    if step is not None:
        labels = order_of_appearance(columns.get("episode", np.zeros(len(step))))
        _check_steps(log, step[np.argsort(labels, kind="stable")].astype(np.float64))
        return log
    if "episode" in columns:
        _check_labels(log, columns["episode"])
    if log.next_obs is not None:
        _check_continuity(log)
    return log


def apply_time_limit(log: Log, limit: int) -> None:
    """Make time-outs of the endings that come after `limit` steps."""
    if log.lengths.max() > limit:
        raise ValueError(
            f"time_limit is {limit}, but {log._origin.source} has an episode of "
            f"{log.lengths.max():,} steps."
        )
    at_limit = times(log.lengths) == limit - 1
    log.terminated, log.truncated = log.terminated & ~at_limit, log.truncated | at_limit
    log.suspected_time_limit = None


def _renamed(origin: Origin, old: str, new: str) -> Origin:
    return dataclasses.replace(origin, columns={new: origin.columns[old], **origin.columns})


def _log_probs(prob: np.ndarray, log_prob: np.ndarray | None, origin: Origin) -> np.ndarray:
    rounded_away = False if log_prob is None else (prob == 0) & (log_prob < _LEAST_LOG_PROB)
    expected = "a probability above 0, since the action was taken"
    origin.require((prob > 0) | rounded_away, prob, "prob", expected)
    if log_prob is None:
        return np.log(prob.astype(np.float64))
    agrees = np.isclose(np.exp(np.minimum(log_prob, 80.0)), prob, rtol=0.01, atol=0.005)
    expected = f"the exponential of {origin.columns['log_prob']!r}. Remove the wrong column"
    origin.require(agrees, prob, "prob", expected)
    return log_prob


def _order_by_step(episode: np.ndarray, step: np.ndarray) -> Any:
    """Rows in the order of their steps, unless a label serves several episodes."""
    rank = order_of_appearance(episode)
    order = np.lexsort((step, rank))
    repeats = (np.diff(rank[order]) == 0) & (step[order][1:] == step[order][:-1])
    return slice(None) if repeats.any() or (np.diff(order) == 1).all() else order


def _suspect_time_limit(log: Log) -> int | None:
    longest = int(log.lengths.max())
    count = np.count_nonzero((log.lengths == longest) & log.finished)
    return longest if longest > 1 and count >= max(3, 0.05 * len(log)) else None


def _check_steps(log: Log, step: np.ndarray) -> None:
    """A lost or repeated row would shift the discount and the weight of all that follow it."""
    follows = np.flatnonzero(times(log.lengths))
    if not follows.size:
        return
    gaps = step[follows] - step[follows - 1]
    usual = np.quantile(gaps, 0.5, method="lower")
    wrong = np.union1d(follows[(gaps <= 0) | (gaps > 1.5 * usual)], _repeated_endings(log, step))
    if wrong.size:
        raise log._origin.error(
            wrong[0],
            "step",
            f"{step[wrong[0]]:g} follows {step[wrong[0] - 1]:g} in one episode, so a row is "
            "missing, repeated or out of order. Restore it, or remove the episode.",
        )
    firsts = step[starts(log.lengths)]
    if len(log) > 2 and np.median(firsts) == firsts.min() < firsts.max():
        late = starts(log.lengths)[firsts > firsts.min()]
        problem = (
            f"{len(late):,} episode(s), this one first, begin after step {firsts.min():g}. They "
            "are scored as if they began there; remove them if their first rows are lost."
        )
        warnings.warn(str(log._origin.error(late[0], "step", problem)), stacklevel=5)


def _check_labels(log: Log, episode: np.ndarray) -> None:
    """Without steps, an episode whose end was written first would pass for two shorter ones."""
    labels = np.sort(order_of_appearance(episode))[starts(log.lengths)]
    is_first = np.diff(labels, prepend=-1) != 0
    is_last = np.append(is_first[1:], True)
    # Labels that serve several episodes as a rule name envs or machines, and prove nothing.
    if (is_first & is_last & log.finished).sum() <= is_first.sum() / 2:
        return
    stray = starts(log.lengths)[~is_first & ~log.finished]
    if stray.size:
        problem = (
            f"{stray.size:,} episode(s), this one first, go on after their ending, and so are "
            "read as two. Sort their rows oldest first, or give each row its step."
        )
        warnings.warn(str(log._origin.error(stray[0], "episode", problem)), stacklevel=5)


def _check_continuity(log: Log) -> None:
    """Without steps, only `next_obs` shows a lost row. If it seldom agrees, it is just noisy."""
    follows = np.flatnonzero(times(log.lengths))
    differs = np.zeros(len(follows), bool)
    for obs, next_obs in zip(*map(jax.tree.leaves, (log.obs, log.next_obs)), strict=True):
        differs |= (obs[follows] != next_obs[follows - 1]).any(axis=tuple(range(1, obs.ndim)))
    if 0 < differs.sum() <= 0.1 * len(follows):
        problem = (
            f"{differs.sum():,} row(s), this one first, do not begin where the episode's previous "
            "row ended. Rows may be missing or repeated, or a label may serve two episodes."
        )
        warnings.warn(str(log._origin.error(follows[differs][0], "obs", problem)), stacklevel=5)


def _repeated_endings(log: Log, step: np.ndarray) -> np.ndarray:
    """The rows that repeat an episode's last one, and so would pass for episodes of one step."""
    rows = starts(log.lengths)[1:][(log.lengths[1:] == 1) & (log.lengths[:-1] > 1)]
    for values in (step, log.obs, log.action, log.reward):
        rows = rows[(values[rows] == values[rows - 1]).all(axis=tuple(range(1, values.ndim)))]
    return rows
