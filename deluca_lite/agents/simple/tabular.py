"""A policy written out as a table, and the reference policy of CliffWalkingWall."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from deluca_lite.core import small, spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.errors import MismatchError
from deluca_lite.core.settings import Floats, Fraction
from deluca_lite.core.tracing import is_concrete
from deluca_lite.core.trajectory import Decision


class Tabular(Agent):
    """A fixed policy over discrete observations. With `explore=False`, its likeliest action.

    `make_agent` gives the reference policy on CliffWalkingWall, and elsewhere a uniform table.

    Args:
        table: `[states, actions]`: how likely each action is. Each row is divided by its sum.
        epsilon: The share of steps at which it acts uniformly at random instead.
    """

    table: Floats
    epsilon: Fraction = 0.0

    param_names = ("table",)

    def setup(self) -> None:
        shape = np.shape(self.table)
        if len(shape) != 2 or 0 in shape:
            raise ValueError(f"Tabular's table has shape {shape}; expected [states, actions].")
        if self.observation_space is None:
            self.observation_space = Discrete(shape[0])
        actions = range(shape[1]) if self.action_space is None else self.action_space
        self.action_space = spaces.as_space(actions)
        self.check_env(self)
        if shape != (sizes := (int(self.observation_space.n), int(self.action_space.n))):
            raise ValueError(f"Tabular's table has shape {shape}; its spaces call for {sizes}.")
        if is_concrete(self.table) and not np.isfinite(self.table).all():
            raise ValueError("Tabular's table holds infinity; expected probabilities.")

    @classmethod
    def check_env(cls, env: Any) -> None:
        sees, acts = env.observation_space, env.action_space
        if not isinstance(sees, Discrete) or not spaces.is_finite_set(acts):
            raise MismatchError(
                f"Tabular needs Discrete observations and actions, but got {sees} and {acts}."
            )

    @classmethod
    def from_env(cls, env: Any, **settings: Any) -> Self:
        table = np.ones((env.observation_space.n, env.action_space.n))
        if env.id == "CliffWalkingWall-v0":
            table = _cliff_walking_reference()
        return super().from_env(env, **{"table": table} | settings)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, shape)

    def act(self, params: Any, memory: None, obs: Any, noise: Any, explore: bool) -> Decision:
        probs = self.policy_probs(params, obs)
        if not explore:
            return Decision(spaces.action_at(self.action_space, small.argmax(probs)))
        index, log_prob = small.softmax_choice(jnp.log(probs), noise)
        return Decision(spaces.action_at(self.action_space, index), None, log_prob)

    def policy_probs(self, params: Any, obs: Any) -> jax.Array:
        # A search over the params may push entries below 0, or a whole row.
        row = jnp.maximum(jnp.asarray(params["table"])[obs - int(self.observation_space.start)], 0)
        row = jnp.where(row.sum() == 0, 1, row)
        return (1 - self.epsilon) * row / row.sum() + self.epsilon / len(row)


def _cliff_walking_reference() -> np.ndarray:
    """A shortest way to the goal from every cell."""
    up, right, down, _ = np.eye(4)
    table = np.full((48, 4), 0.25)
    table[:24] = (right + down) / 2
    table[24:35] = right
    table[[11, 23, 35]] = down
    table[36] = up
    return table
