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


def fit(rows: Transitions, first_choices: np.ndarray, limits: Limits) -> TableFit:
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
    return TableFit(table, losses[:count], bool(has_settled), unknown, influence)


def _merged(rows: Transitions, shape: tuple[int, ...]) -> tuple[Transitions, np.ndarray]:
    """One row for each distinct move, with its mean reward, and how often it was made."""
    parts = (rows.obs, rows.action, rows.next_obs, rows.discount > 0)
    moves = np.ravel_multi_index(parts, (*shape, shape[0], 2))
    _, first, inverse, counts = np.unique(moves, True, True, True)
    rewards = np.bincount(inverse, rows.reward) / counts
    return take(rows, first)._replace(reward=rewards), counts.astype(np.float64)
