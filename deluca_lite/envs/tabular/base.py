from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core import draws, spaces
from deluca_lite.core.env import Env
from deluca_lite.core.tracing import is_concrete


class TabularEnv(Env):
    """An env whose states and actions are numbered from 0, and whose chances are known.

    An author gives two `Discrete` spaces, `start_probs`, `outcomes`, `reward` and `terminal`.
    `deluca_lite.ope.solve` then computes exact values from the very methods that `step` runs.
    """

    def start_probs(self) -> Any:
        """The probability of starting in each state."""
        raise NotImplementedError(f"{type(self).__name__} must define start_probs().")

    def outcomes(self, state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The states that may follow, and the probability of each. One may be listed twice."""
        raise NotImplementedError(f"{type(self).__name__} must define outcomes().")

    def init(self, key: jax.Array) -> jax.Array:
        return draws.choice(key, jnp.asarray(self.start_probs()))

    def dynamics(self, state: jax.Array, action: jax.Array, key: jax.Array) -> jax.Array:
        states, probs = self.outcomes(state, action)
        return states[0] if len(states) == 1 else states[draws.choice(key, probs)]

    def set_physical(self, state: jax.Array, physical: jax.Array) -> jax.Array:
        if is_concrete(physical):
            spaces.to_jax(self.observation_space, np.asarray(physical), "state")
        return physical


def grid_moves(rows: int, columns: int, directions: list[tuple[int, int]]) -> np.ndarray:
    """`[cell, direction]`: the cell that a move leads to, which at an edge is the same one."""
    row, column = np.divmod(np.arange(rows * columns)[:, None], columns)
    down, right = np.transpose(directions)
    moved = np.clip(row + down, 0, rows - 1) * columns + np.clip(column + right, 0, columns - 1)
    return moved.astype(np.int32)
