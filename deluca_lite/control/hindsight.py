"""The best disturbance-action controller in hindsight, and regret against it."""

from typing import Any, NamedTuple

import numpy as np

from deluca_lite.control.matrices import checked_system
from deluca_lite.control.riccati import solve_lqr
from deluca_lite.core.settings import whole_number
from deluca_lite.core.trajectory import Trajectory


class Hindsight(NamedTuple):
    """The filter `M`, shaped `[taps, m, n]`, and the cost that it has at each step."""

    M: np.ndarray
    costs: np.ndarray


def best_in_hindsight(
    A: Any, B: Any, disturbances: Any, Q: Any = None, R: Any = None, x0: Any = None, taps: int = 5
) -> Hindsight:
    """The fixed M for which u_t = −Kx_t + Σ_i M_i w_{t−1−i} costs least on these `[T, n]` w.

    K is the LQR gain. States and actions are affine in M, so least squares gives the exact answer.
    """
    A, B, _, Q, R = checked_system(A, B, None, Q, R)
    (n, m), taps = B.shape, whole_number("taps", taps, 1)
    w = np.asarray(disturbances, np.float64)
    if w.ndim != 2 or w.shape[1] != n or not w.size or not np.isfinite(w).all():
        raise ValueError(f"disturbances has shape {w.shape}; expected (steps, {n}), all finite.")
    if x0 is not None and np.shape(x0) != (n,):
        raise ValueError(f"x0 has shape {np.shape(x0)}; expected ({n},).")
    K, P = solve_lqr(A, B, Q, R)
    root_Q, root_R = _root(Q), _root(R)

    # A column for each entry of M, and a last one for what happens without M.
    x, recent, rows = np.zeros((n, m * taps * n + 1)), np.zeros(taps * n), []
    x[:, -1] = 0 if x0 is None else x0
    for disturbance in w:
        u = -K @ x
        u[:, :-1] += np.kron(np.eye(m), recent)
        rows.append(np.vstack([root_Q @ x, root_R @ u]))
        x = A @ x + B @ u
        x[:, -1] += disturbance
        recent = np.concatenate([disturbance, recent[:-n]])
    stacked = np.vstack(rows)
    # The system's own units may be so unlike that one coordinate passes for rounding of another.
    worth = np.outer(np.diag(R + B.T @ P @ B) ** -0.5, np.tile(np.diag(P).clip(0) ** 0.5, taps))
    plain, scaled = (_least_squares(stacked, units) for units in (1.0, worth.ravel()))
    M, squares = scaled if scaled[1].sum() < 0.999 * plain[1].sum() else plain
    costs = squares.reshape(len(w), -1).sum(axis=1)
    return Hindsight(M.reshape(m, taps, n).swapaxes(0, 1), costs)


def _least_squares(stacked: np.ndarray, units: Any) -> tuple[np.ndarray, np.ndarray]:
    """M and its squared residuals. Directions that only float32 rounding excites are left alone."""
    M = units * np.linalg.lstsq(stacked[:, :-1] * units, -stacked[:, -1], rcond=1e-5)[0]
    return M, np.square(stacked @ np.append(M, 1))


def regret(env: Any, steps: Trajectory, taps: int = 5) -> np.ndarray:
    """The cost so far beyond that of `best_in_hindsight`, shaped `[length, num_envs]`.

    Args:
        env: An `LDS` that shows its state without noise, so that the steps give the disturbances.
        steps: From `rollout` on that env, within one episode.
    """
    if not all(hasattr(env, name) for name in (*"ABCQR", "measurement_noise")):
        raise TypeError(f"Got the env {env!r}; expected an LDS.")
    if env.measurement_noise or not np.array_equal(env.C, np.eye(len(env.A))):
        raise ValueError(
            "regret needs the exact state, but this LDS has a C or measurement noise. Record the "
            "disturbances, and pass them to best_in_hindsight."
        )
    if np.any((steps.terminated | steps.truncated)[:-1]):
        raise ValueError("The steps span several episodes; expected length ≤ env.max_steps.")
    x, u, after, rewards = (
        np.asarray(field, np.float64).swapaxes(0, 1)
        for field in (steps.obs, steps.action, steps.next_obs, steps.reward)
    )
    disturbances = after - x @ env.A.T - u @ env.B.T
    best = [
        best_in_hindsight(env.A, env.B, w, env.Q, env.R, x0, taps).costs
        for w, x0 in zip(disturbances, x[:, 0], strict=True)
    ]
    return np.cumsum(-rewards - np.array(best), axis=1).T


def _root(weight: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(weight)
    return np.sqrt(values.clip(0))[:, None] * vectors.T
