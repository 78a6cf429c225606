"""LQR on the estimate of a Kalman filter."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.agents.optimal.linear import LinearAgent
from deluca_lite.control.matrices import dot
from deluca_lite.control.riccati import solve_kalman, solve_lqr
from deluca_lite.core.settings import Floats
from deluca_lite.core.tracing import PyTree
from deluca_lite.core.trajectory import Decision

_LEAST_VARIANCE = 1e-6
"""As a share of the largest. A Kalman filter needs some noise where an env has none."""


class LQG(LinearAgent):
    """u = −Kx̂, where a steady Kalman filter estimates x from y = Cx + v. Its params are `K`, `L`.

    It takes `LQR`'s settings. The estimate starts each episode at zero.

    Args:
        W, V: The covariances of the disturbance and of v. Identities by default; `make_agent`
            takes them from the env's `noise_scales`.
    """

    C: Floats | None = None
    Q: Floats | None = None
    R: Floats | None = None
    W: Floats | None = None
    V: Floats | None = None

    param_names = ("K", "L")
    _needs_state = False

    def setup(self) -> None:
        A, B, self.C, self.Q, self.R = self._fit(self.C, self.Q, self.R)
        self.K = solve_lqr(A, B, self.Q, self.R).K
        self.L = solve_kalman(A, self.C, self.W, self.V)

    @classmethod
    def _matrices_of(cls, env: Any) -> dict[str, Any]:
        matrices = super()._matrices_of(env)
        with jax.core.eval_context():
            process, measurement = (np.asarray(x, np.float64) ** 2 for x in env.noise_scales())
        process = process if process.any() else np.ones(())
        floor = _LEAST_VARIANCE * max(np.max(process), np.max(measurement))
        outputs, states = matrices["C"].shape
        stated = np.broadcast_to(process, states), np.broadcast_to(measurement, outputs)
        # A small variance may only be in other units, so it stands if the filter can be solved.
        W, V = (np.diag(np.where(each > 0, each, floor)) for each in stated)
        try:
            solve_kalman(matrices["A"], matrices["C"], W, V)
        except ValueError:
            W, V = (np.diag(np.maximum(each, floor)) for each in stated)
        return matrices | {"W": W, "V": V}

    def init_memory(self, params: PyTree) -> jax.Array:
        return jnp.zeros(len(self.A))

    def act(
        self, params: PyTree, predicted: jax.Array, obs: PyTree, noise: PyTree, explore: bool
    ) -> Decision:
        estimate = predicted + dot(params["L"], self._measure(obs) - dot(self.C, predicted))
        action, applied = self._actuate(-dot(params["K"], estimate))
        return Decision(action, dot(self.A, estimate) + dot(self.B, applied))
