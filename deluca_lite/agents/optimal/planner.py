"""What the receding-horizon controllers share."""

import contextlib
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.control.linearization import local_system
from deluca_lite.control.matrices import dot, quadratic
from deluca_lite.control.riccati import solve_lqr
from deluca_lite.core.agent import Agent
from deluca_lite.core.model import (
    Model,
    ModelEnv,
    control_limits,
    has_equilibrium,
    nearest_action,
    require_model,
)
from deluca_lite.core.settings import Count
from deluca_lite.core.tracing import PyTree
from deluca_lite.core.trajectory import Decision


class _Memory(NamedTuple):
    controls: jax.Array
    is_first: jax.Array


class Planner(Agent):
    """Improves a plan at every step, takes its first action, and keeps the rest as the next guess.

    Where the model has an equilibrium, LQR about it helps in two ways. What lies beyond the horizon
    costs its cost-to-go xᵀPx, and its actions replace the guess when they would cost less, as they
    do once a disturbance sends the old plan off along an unstable mode.
    """

    model: ModelEnv
    horizon: Count = 30

    def setup(self) -> None:
        self.check_env(self.model)
        if self.observation_space is None:
            self.observation_space = self.model.observation_space
        if self.action_space is None:
            self.action_space = self.model.action_space
        size = jax.eval_shape(lambda: Model(self.model).equilibrium())[0].size
        self._gain, self.P = None, np.zeros((size, size))
        if has_equilibrium(self.model):
            A, B, _, Q, R = local_system(self.model)
            if not R.any():  # free actions, which the solver refuses, are the limit of cheap ones
                R = 1e-6 * np.abs(Q).max() * np.abs(B).max() ** 2 * np.eye(len(R))
            with contextlib.suppress(ValueError):  # planning needs no LQR solution to exist
                self._gain, self.P = solve_lqr(A, B, Q, R)

    @classmethod
    def check_env(cls, env: Any) -> None:
        require_model(cls.__name__, env, state=True, equilibrium=False)

    @classmethod
    def from_env(cls, env: Any, **settings: Any) -> Self:
        return super().from_env(env, **{"model": env} | settings)

    def init_memory(self, params: PyTree) -> _Memory:
        return _Memory(self._resting_controls(self.horizon), jnp.asarray(True))

    def act(
        self, params: PyTree, memory: _Memory, obs: PyTree, noise: PyTree, explore: bool
    ) -> Decision:
        x = Model(self.model).state(obs)
        guess = self._guess(x, memory.controls)
        controls = self._improve(params, x, guess, memory.is_first, noise)
        action, _ = nearest_action(self.model, self.action_space, controls[0])
        shifted = jnp.concatenate([controls[1:], controls[-1:]])
        # A discrete action cannot be NaN, so the log-probability reports a plan that is.
        log_prob = jnp.where(jnp.isnan(controls).any(), jnp.nan, 0.0)
        return Decision(action, _Memory(shifted, jnp.asarray(False)), log_prob)

    def _improve(
        self, params: PyTree, x: jax.Array, guess: jax.Array, is_first: jax.Array, key: jax.Array
    ) -> jax.Array:
        raise NotImplementedError

    def _guess(self, x: jax.Array, controls: jax.Array) -> jax.Array:
        """`controls`, or LQR's within the limits if those cost less."""
        if self._gain is None:
            return controls
        resting = self._resting_controls(len(controls))
        gains = jnp.stack([jnp.zeros_like(self._gain), self._gain])
        taken, costs = jax.vmap(self._attempt, (None, 0, 0))(
            x, jnp.stack([controls, resting]), gains
        )
        return jnp.where(costs[1] < costs[0], taken[1], taken[0])

    def _attempt(self, x: jax.Array, controls: jax.Array, gain: Any = None) -> tuple[Any, Any]:
        """The controls as the limits and any feedback leave them, and their total cost."""
        model, limits = Model(self.model), self._limits()

        def advance(carry: Any, u: jax.Array) -> Any:
            x, cost = carry
            u = jnp.clip(u if gain is None else u - dot(gain, self._offset(x)), *limits)
            return (model.step(x, u), cost + model.cost(x, u)), u

        (last, cost), taken = jax.lax.scan(advance, (x, jnp.zeros((), x.dtype)), controls)
        cost += quadratic(self.P, self._offset(last))
        return taken, jnp.where(jnp.isnan(cost), jnp.inf, cost)

    def _limits(self) -> tuple[jax.Array, jax.Array]:
        return control_limits(self.model, self.action_space)

    def _resting_controls(self, length: int) -> jax.Array:
        return jnp.tile(jnp.clip(Model(self.model).equilibrium()[1], *self._limits()), (length, 1))

    def _offset(self, x: jax.Array) -> jax.Array:
        """From the equilibrium. The way through the observation takes whole turns off an angle."""
        model = Model(self.model)
        return model.state(model.observe(x)) - model.equilibrium()[0]
