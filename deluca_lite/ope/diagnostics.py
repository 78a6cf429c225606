"""Saying in plain words when a log cannot support an estimate."""

from collections.abc import Iterator

import numpy as np

from deluca_lite.ope.estimators import MOST_LOG_WEIGHT
from deluca_lite.ope.log import Log

_FEWEST_SAMPLES = 30
_FEWEST_WEIGHTED_SAMPLES = 100
_MATERIAL = 0.05


class WeakSupportWarning(UserWarning):
    """The log cannot support an estimate, or its interval."""


def of_sample_size(size: float, count: int, unit: str, method: str) -> Iterator[str]:
    if count < _FEWEST_SAMPLES:
        yield f"The log has too few {unit} ({count}) for an interval that can be trusted."
    if size == 0:
        yield f"The target would have produced none of the log's {unit}: all weigh 0 in the end."
    elif size < min(_FEWEST_WEIGHTED_SAMPLES, count / 2):
        effect = (
            "the estimate rests on what Q makes of states that the log seldom shows"
            if method == "dm"
            else "the estimate may be far off, and its interval too narrow"
        )
        yield (
            f"The target acts so unlike the logged policy that {count:,} {unit} count as "
            f"{size:.1f} (the effective sample size): {effect}."
        )


def of_weights(log_ratios: np.ndarray, log_rho: np.ndarray, lengths: np.ndarray) -> Iterator[str]:
    """Weights average 1 if the log holds all that the target does, with the true probabilities."""
    if log_rho.max() > MOST_LOG_WEIGHT:
        yield "Some weights pass 1e100. IS and DR cap them there, and so mean nothing."
        return
    ratios = np.exp(np.minimum(log_ratios, MOST_LOG_WEIGHT))
    mean, last = ratios.mean(), np.exp(log_rho[lengths.cumsum() - 1])
    if abs(mean - 1) > 0.01 + 4 * ratios.std() / np.sqrt(len(ratios)):
        cause = "the target takes actions that the logged policy never took, or " * int(mean < 1)
        yield (
            f"A step's weight averages {mean:.3g} where it should average 1: {cause}the logged "
            "probabilities may be wrong."
        )
    elif abs(last.mean() - 1) > _MATERIAL + 3 * last.std() / np.sqrt(len(last)):
        yield (
            f"An episode's weight averages {last.mean():.3g} where it should average 1: the log "
            "lacks the kind of episode that the target would mostly produce."
        )


def of_continuous_actions(log: Log, outside: np.ndarray) -> Iterator[str]:
    if log.log_prob is not None and not log.log_prob.any():
        yield (
            "Every logged density is exactly 1, as when the logged policy did not explore. If so, "
            "the weights mean nothing."
        )
    if outside.any():
        yield (
            f"{outside.sum():,} of the logged actions lie outside the agent's bounds, since RLlib "
            "logs them unclipped. Their weights are wrong unless the agent's action space is "
            "unbounded."
        )


def of_unfinished(log: Log) -> tuple[str, bool] | None:
    """What becomes of the episodes that the log breaks off, and whether that matters."""
    finished = log.finished
    if finished.all():
        return None
    if not finished.any():
        return "No episode runs to its end, so only the rewards logged so far are counted.", True
    count, steps = np.count_nonzero(~finished), log.lengths[~finished].sum()
    text = f"{count:,} unfinished episode(s), of {steps:,} steps, are not scored"
    if count <= _MATERIAL * len(log):
        return f"{text}.", False
    return f"{text}, which favours short episodes. Log whole ones, as `record` does.", True


def of_time_limits(log: Log, gamma: float, method: str, beyond: float) -> Iterator[str]:
    """A fitted Q looks past a time limit, where the logged returns stop.

    `beyond` is the share of the target's value that comes after the limit, where that is known.
    """
    # Q has no clock, so it spreads those endings over all steps, as a hazard of 1 / limit.
    if (limit := log.suspected_time_limit) and gamma / (gamma + limit * (1 - gamma)) > 0.01:
        yield (
            f"Many episodes end after exactly {limit:,} steps, and the file does not say why. FQE "
            f"took those for terminations; if they timed out, read it with time_limit={limit}."
        )
    cut_off = ~log.terminated[log.lengths.cumsum() - 1]
    if method == "dm" and (cut_off * gamma**log.lengths).mean() > _MATERIAL:
        yield (
            f"{cut_off.mean():.0%} of the episodes are cut off. DM also counts the rewards that "
            "would follow, so it is not comparable with v_behavior or the other estimates."
        )
    elif method == "dm" and beyond > _MATERIAL:
        yield (
            f"The target would often meet the time limit. {beyond:.0%} of DM comes from rewards "
            "after it, so it is not comparable with v_behavior or the other estimates."
        )


def of_other_policy(fitted: np.ndarray, scored: np.ndarray) -> Iterator[str]:
    """Each argument holds a policy's probabilities, at the same observations."""
    if (share := np.abs(fitted - scored).sum(axis=1).mean() / 2) > 0.001:
        yield (
            f"q was fitted for a policy that acts otherwise at {share:.1%} of the steps, so this "
            "is mostly the value of that policy. Fit an FQE for the target."
        )
