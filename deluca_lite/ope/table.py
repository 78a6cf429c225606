"""Fitted-Q evaluation with a table, and what the table's counts say about its error."""

from typing import NamedTuple

import numpy as np

from deluca_lite.core import memory
from deluca_lite.core.rows import take
from deluca_lite.ope import fitting
from deluca_lite.ope.fitting import Limits, Transitions
from deluca_lite.ope.target import padded


class TableFit(NamedTuple):
    table: np.ndarray
    losses: np.ndarray
    has_settled: bool
    unknown: float
    """The discounted chance that the target takes an action that the log lacks in that state."""
    influence: np.ndarray
    """How far each step moves the value of the start states, to first order."""
    beyond: float
    """The share of that value that comes after the time limit, if one is known."""


def fit(
    rows: Transitions, first_choices: np.ndarray, limits: Limits, time_limit: int | None
) -> TableFit:
    """States count from 0. `first_choices[state, action]` is the chance of starting with that."""
    shape, pair = first_choices.shape, (rows.obs, rows.action)
    moves, counts = padded(_merged(rows, shape))
    capacity = max(limits.n_iters, fitting.MOST_SWEEPS)
    table, losses, count, has_settled = memory.read_back(
        fitting.fit_table(moves, counts, limits, shape, capacity)
    )
    occupancy = np.asarray(fitting.occupancy(moves, counts, first_choices), np.float64)
    visits = np.zeros(shape)
    np.add.at(visits, pair, 1)
    with np.errstate(invalid="ignore"):  # the caller reports a table that is not finite
        later = (rows.next_probs * table[rows.next_obs]).sum(axis=1)
        errors = rows.reward + rows.discount * later - table[pair]
        influence = occupancy[pair] / visits[pair] * errors
    unknown = float(occupancy[visits == 0].sum())
    beyond = 0.0
    if time_limit is not None and time_limit < count and np.isfinite(table).all():
        # Each sweep adds one more step's rewards.
        limited = fitting.fit_table(moves, counts, Limits(time_limit, 1.0, 0.0), shape, capacity)[0]
        whole, within = (float((first_choices * np.asarray(q)).sum()) for q in (table, limited))
        beyond = abs(whole - within) / (max(abs(whole), abs(within)) or 1.0)
    return TableFit(table, losses[:count], bool(has_settled), unknown, influence, beyond)


def _merged(rows: Transitions, shape: tuple[int, ...]) -> tuple[Transitions, np.ndarray]:
    """One row for each distinct move, with its mean reward, and how often it was made."""
    parts = (rows.obs, rows.action, rows.next_obs, rows.discount > 0)
    moves = np.ravel_multi_index(parts, (*shape, shape[0], 2))
    _, first, inverse, counts = np.unique(moves, True, True, True)
    rewards = np.bincount(inverse, rows.reward) / counts
    return take(rows, first)._replace(reward=rewards), counts.astype(np.float64)
