import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from deluca_lite.core.env import Env
from deluca_lite.core.settings import NonNegative, Positive


class PlanarQuadrotor(Env):
    """Fly from (1, 1) to hover at the origin, in a wind, with two thrusts in newtons.

    The state is `[x, y, theta, x_dot, y_dot, theta_dot]`. A step costs the squared distance of the
    state from hover, and 0.1 times that of the thrusts. To hover in a wind, it leans into it.
    """

    m: Positive = 0.1
    l: Positive = 0.2  # noqa: E741 (the arm's length)
    g: float = 9.81
    dt: Positive = 0.05
    max_thrust: Positive = 1.0  # of each rotor; together, about twice the weight
    wind_x: float = 0.2  # a steady force, in newtons
    wind_y: float = 0.0
    gusts: NonNegative = 0.0  # the standard deviation of a force drawn at each step

    id = "PlanarQuadrotor-v0"
    max_steps = 100
    observation_space = Box(-np.inf, np.inf, (6,))

    @property
    def action_space(self) -> Box:
        return Box(0.0, self.max_thrust, (2,))

    def init(self, key: jax.Array) -> jax.Array:
        return jnp.array([1.0, 1.0, 0.0, 0.0, 0.0, 0.0])

    def dynamics(self, state: jax.Array, action: jax.Array, key: jax.Array) -> jax.Array:
        after = self.drive(state, jnp.clip(action, 0.0, self.max_thrust))
        return after + self.noise_scales()[0] * jax.random.normal(key, (6,))

    def reward(self, state: jax.Array, action: jax.Array, next_state: jax.Array) -> jax.Array:
        return -self.smooth_cost(state, jnp.clip(action, 0.0, self.max_thrust))

    def drive(self, state: jax.Array, thrusts: jax.Array) -> jax.Array:
        _, _, angle, *speeds = state
        left, right = thrusts
        accelerations = [
            (self.wind_x - (left + right) * jnp.sin(angle)) / self.m,
            (self.wind_y + (left + right) * jnp.cos(angle)) / self.m - self.g,
            (right - left) / (self.m * self.l),
        ]
        return state + self.dt * jnp.stack(speeds + accelerations)

    def smooth_cost(self, state: jax.Array, thrusts: jax.Array) -> jax.Array:
        hover, hover_thrusts = self.equilibrium()
        return jnp.sum((state - hover) ** 2) + 0.1 * jnp.sum((thrusts - hover_thrusts) ** 2)

    def equilibrium(self) -> tuple[jax.Array, jax.Array]:
        lift = self.m * self.g - self.wind_y
        state = jnp.array([0.0, 0.0, jnp.arctan2(self.wind_x, lift), 0.0, 0.0, 0.0])
        return state, jnp.full(2, jnp.hypot(self.wind_x, lift) / 2)

    def noise_scales(self) -> tuple[jax.Array, float]:
        return self.dt * self.gusts / self.m * jnp.array([0.0, 0.0, 0.0, 1.0, 1.0, 0.0]), 0.0
