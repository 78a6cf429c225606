"""Statistics over seeds, after Agarwal et al. 2021, "Deep RL at the Edge of the Statistical
Precipice".

A score that is not finite marks a seed that diverged. It is never left out: it ranks below every
other score, as −∞. That leaves the mean undefined (−∞), and the median and the interquartile mean
finite while such seeds are few.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from deluca_lite.report.curve import Curve

MIN_SEEDS = 5  # With four, even the whole range misses the true median one time in eight.
THRESHOLD_WINDOW = 20
_RESAMPLES = 10_000
_BAND_RESAMPLES = 2_000
_DRAWS_AT_ONCE = 2**20

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Statistic:
    """A figure and its 95% percentile-bootstrap interval, which is None with too few seeds."""

    value: float
    interval: tuple[float, float] | None


def mean(scores: ArrayLike, *, seed: int = 0) -> Statistic:
    """The mean of one score for each training seed. `seed` fixes the resampling."""
    return _estimate(lambda rows: rows.mean(axis=-1), scores, seed)


def median(scores: ArrayLike, *, seed: int = 0) -> Statistic:
    """The median of one score for each training seed. `seed` fixes the resampling."""
    return _estimate(lambda rows: np.median(rows, axis=-1), scores, seed)


def interquartile_mean(scores: ArrayLike, *, seed: int = 0) -> Statistic:
    """The mean of n scores without the ⌊n/4⌋ lowest and highest. `seed` fixes the resampling."""

    def middle_mean(rows: Floats) -> Floats:
        count = rows.shape[-1]
        return np.sort(rows, axis=-1)[..., count // 4 : count - count // 4].mean(axis=-1)

    return _estimate(middle_mean, scores, seed)


def probability_of_improvement(scores: ArrayLike, other: ArrayLike, *, seed: int = 0) -> Statistic:
    """P(X > Y) + P(X = Y) / 2 for X from `scores` and Y from `other`, each resampled by itself."""
    x, y = _ranked(scores), _ranked(other)
    wins = (x[:, None] > y) + 0.5 * (x[:, None] == y)
    if min(len(x), len(y)) < MIN_SEEDS:
        return Statistic(float(wins.mean()), None)
    rng = np.random.default_rng(seed)
    x_weights, y_weights = (_weights(rng, len(side), _RESAMPLES) for side in (x, y))
    resampled = np.clip(np.sum(x_weights @ wins * y_weights, axis=1), 0, 1)
    return Statistic(float(wins.mean()), _interval(resampled))


def steps_to_threshold(
    curve: Curve, threshold: float, window: int = THRESHOLD_WINDOW
) -> int | None:
    """The first env step at which the last `window` returns average `threshold` or more.

    None if that never happens. The window must be full, so one lucky first episode is not enough.
    """
    if window < 1:
        raise ValueError(f"window is {window}; expected 1 or more episodes.")
    if len(curve.returns) < window:
        return None
    if curve.ended_at is None:
        raise ValueError(f"The curve {curve.label!r} has no steps; give it `ended_at`.")
    windows = np.lib.stride_tricks.sliding_window_view(_ranked(curve.returns), window)
    # Subtracting first keeps returns that equal the threshold from rounding to just below it.
    for start in range(0, len(windows), block := max(1, _DRAWS_AT_ONCE // window)):
        reached = np.flatnonzero((windows[start : start + block] - threshold).sum(axis=1) >= 0)
        if reached.size:
            return int(curve.ended_at[start + reached[0] + window - 1])
    return None


def mean_band(values: Floats) -> tuple[Floats, Floats]:
    """The 95% interval of the mean of `values[seeds, points]`, resampling whole seeds."""
    means = _weights(np.random.default_rng(0), len(values), _BAND_RESAMPLES) @ values
    low, high = np.quantile(means, [0.025, 0.975], axis=0)
    return low, high


def _ranked(scores: ArrayLike) -> Floats:
    values = np.asarray(scores, np.float64)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"The scores have shape {values.shape}; expected one for each seed.")
    return np.where(np.isfinite(values), values, -np.inf)


def _weights(rng: np.random.Generator, count: int, resamples: int) -> Floats:
    """The share of each of `count` seeds in each resample."""
    return rng.multinomial(count, np.full(count, 1 / count), size=resamples) / count


def _estimate(statistic: Callable[[Floats], Floats], scores: ArrayLike, seed: int) -> Statistic:
    values = np.sort(_ranked(scores))  # The interval then does not depend on the seeds' order.
    value = float(statistic(values))
    if len(values) < MIN_SEEDS:
        return Statistic(value, None)
    rng = np.random.default_rng(seed)
    block = max(1, _DRAWS_AT_ONCE // len(values))
    resampled = [
        statistic(rng.choice(values, (min(block, _RESAMPLES - done), len(values))))
        for done in range(0, _RESAMPLES, block)
    ]
    return Statistic(value, _interval(np.concatenate(resampled)))


def _interval(resampled: Floats) -> tuple[float, float]:
    # Order statistics, since interpolating next to −∞ gives NaN.
    ordered, tail = np.sort(resampled), len(resampled) // 40
    return float(ordered[tail]), float(ordered[-1 - tail])
