"""The estimators as plain functions of float64 arrays, with a row for each step.

Episodes follow one another, and `lengths` gives their steps. By row, every length is 1. With
w_t = π(a_t|s_t) / μ(a_t|s_t), `log_rho` is the logarithm of ρ_t = w_0 ··· w_t.
"""

import numpy as np

from deluca_lite.ope.log import starts, times

MOST_LOG_WEIGHT = 100 * np.log(10)
"""Weights are capped at 1e100, so that a variance stays finite."""

_LEAST_LOG_SHARE = -600.0
_CELLS_AT_ONCE = 2**21


def log_weights(log_ratios: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`log_rho`. One running sum over all episodes would let a huge term blur the later ones."""
    sums, first = np.empty_like(log_ratios), starts(lengths)
    order = np.argsort(lengths, kind="stable")
    changes = np.flatnonzero(np.diff(lengths[order])) + 1
    for alike in np.split(order, changes):
        offsets = np.arange(int(lengths[alike[0]]))
        rows = first[alike, None] + offsets
        sums[rows] = log_ratios[rows].cumsum(axis=1)
    return sums


def importance_sampling(
    rewards: np.ndarray, log_rho: np.ndarray, lengths: np.ndarray, gamma: float
) -> np.ndarray:
    """Σ γᵗ ρ_t r_t for each episode (Precup, Sutton and Singh 2000)."""
    weights = np.exp(np.minimum(log_rho, MOST_LOG_WEIGHT))
    return np.add.reduceat(gamma ** times(lengths) * weights * rewards, starts(lengths))


def doubly_robust(
    rewards: np.ndarray,
    log_rho: np.ndarray,
    lengths: np.ndarray,
    gamma: float,
    q: np.ndarray,
    v: np.ndarray,
) -> np.ndarray:
    """D_0 of D_t = V_t + w_t (r_t + γ D_{t+1} − Q_t) for each episode (Jiang and Li 2016).

    Unrolled, that is V_0 plus importance sampling of the errors r_t + γ V_{t+1} − Q_t.
    """
    next_v = np.roll(v, -1)
    next_v[lengths.cumsum() - 1] = 0
    errors = rewards + gamma * next_v - q
    return v[starts(lengths)] + importance_sampling(errors, log_rho, lengths, gamma)


def effective_sample_size(log_rho: np.ndarray, lengths: np.ndarray) -> float:
    """(Σρ)² / Σρ² over the episodes' last weights (Kish 1965); 0 if all of them are."""
    last = log_rho[lengths.cumsum() - 1]
    if last.max() == -np.inf:
        return 0.0
    weights = np.exp(last - last.max())
    return float(weights.sum() ** 2 / np.square(weights).sum())


class WeightedImportanceSampling:
    """Σ γᵗ (ρ_t / ρ̄_t) r_t, where ρ̄_t is the mean weight at step t.

    With `keep_finished`, an episode that has ended counts in that mean with its last weight.

    Attributes:
        values: One for each episode.
    """

    def __init__(
        self,
        rewards: np.ndarray,
        log_rho: np.ndarray,
        lengths: np.ndarray,
        gamma: float,
        keep_finished: bool,
    ) -> None:
        self._lengths, self._keep_finished = lengths, keep_finished
        self._time, self._last = times(lengths), lengths.cumsum() - 1
        log_totals = _log_sum_by(self._time, log_rho)
        if keep_finished:
            ending = _log_sum_by(lengths, log_rho[self._last])
            log_totals = np.logaddexp(log_totals, np.logaddexp.accumulate(ending)[:-1])
        self._log_totals = np.where(log_totals == -np.inf, 0, log_totals)
        # The floor keeps a resample that lacks the heaviest episode from being all zeros.
        log_shares = np.maximum(log_rho - self._log_totals[self._time], _LEAST_LOG_SHARE)
        self._shares = np.where(log_rho == -np.inf, 0, np.exp(log_shares))
        self._terms = gamma**self._time * self._shares * rewards
        counted = len(lengths) if keep_finished else np.bincount(self._time)[self._time]
        self.values = np.add.reduceat(counted * self._terms, starts(lengths))

    def resampled(self, groups: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The estimate with `counts[resample, group]` copies of each group of episodes."""
        from scipy.sparse import csr_array

        def by_time(values: np.ndarray) -> csr_array:
            return csr_array((values, (self._time, np.repeat(groups, self._lengths))))

        terms, shares = by_time(self._terms), by_time(self._shares)
        ends, which_end = np.unique(self._lengths, return_inverse=True)
        last_shares = csr_array((self._shares[self._last], (which_end, groups)))
        ends_before = np.searchsorted(ends, np.arange(ends[-1]), side="right")
        running = None if self._keep_finished else by_time(np.ones(len(self._time)))

        def estimates(copies: np.ndarray) -> np.ndarray:
            totals, scale = shares @ copies, 1.0
            if running is None:
                with np.errstate(divide="ignore"):
                    ending = np.log(last_shares @ copies) + self._log_totals[ends - 1, None]
                none = np.full((1, copies.shape[1]), -np.inf)
                padded = np.concatenate([none, ending])
                ended = np.logaddexp.accumulate(padded)[ends_before]
                log_shares = np.minimum(ended - self._log_totals[:, None], 600)
                totals += np.exp(log_shares)
            else:
                still = running @ copies
                scale = still / still[:1]
            return (scale * (terms @ copies) / np.where(totals > 0, totals, 1)).sum(axis=0)

        block = max(1, _CELLS_AT_ONCE // ends[-1])
        blocks = (counts[i : i + block].T.copy() for i in range(0, len(counts), block))
        return np.concatenate([estimates(copies) for copies in blocks])


def _log_sum_by(index: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """log Σ exp(logs), for each value of `index`."""
    largest = np.full(index.max() + 1, -np.inf)
    np.maximum.at(largest, index, logs)
    shift = np.where(largest == -np.inf, 0, largest)
    with np.errstate(divide="ignore"):
        return shift + np.log(np.bincount(index, np.exp(logs - shift[index])))
