"""An open-loop sequence of actions."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core import spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.env import step_limit
from deluca_lite.core.errors import MismatchError
from deluca_lite.core.settings import Floats
from deluca_lite.core.tracing import PyTree
from deluca_lite.core.trajectory import Decision


class Predestined(Agent):
    """Plays `actions` in order, whatever it observes, from the first in each episode.

    Args:
        actions: The params, `[length, *action shape]`. With an action space, each stands for the
            nearest action in it. `make_agent` gives zeros for a whole episode.
        repeat: Start again after the last action, instead of holding it.
    """

    actions: Floats
    repeat: bool = False

    param_names = ("actions",)

    def setup(self) -> None:
        shape = np.shape(self.actions)
        if not shape or not shape[0]:
            raise ValueError(f"Predestined's actions are {self.actions}; expected a sequence.")
        if self.action_space is not None:
            self.action_space = spaces.as_space(self.action_space)
            _check_actions(self.action_space)
            if np.prod(shape[1:]) != np.prod(self.action_space.shape):
                raise ValueError(
                    f"Predestined's actions have shape {shape}; expected a row of shape "
                    f"{self.action_space.shape} for each step."
                )

    @classmethod
    def check_env(cls, env: Any) -> None:
        _check_actions(env.action_space)

    @classmethod
    def from_env(cls, env: Any, **settings: Any) -> Self:
        zeros = np.zeros((step_limit(env) or 1, *env.action_space.shape))
        return super().from_env(env, **{"actions": zeros} | settings)

    def init_memory(self, params: PyTree) -> jax.Array:
        return jnp.zeros((), jnp.int32)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> None:
        return None

    def act(
        self, params: PyTree, memory: jax.Array, obs: PyTree, noise: None, explore: bool
    ) -> Decision:
        actions, space = jnp.asarray(params["actions"]), self.action_space
        action, count = actions[memory], len(actions)
        if spaces.is_finite_set(space):
            values = spaces.all_actions(space).reshape(space.n, -1)
            action = spaces.action_at(space, abs(values - action.reshape(1, -1)).sum(1).argmin())
        elif space is not None:
            action = jnp.clip(action.reshape(space.shape), space.low, space.high)
        following = (memory + 1) % count if self.repeat else jnp.minimum(memory + 1, count - 1)
        return Decision(action, following)


def _check_actions(space: Any) -> None:
    if not (spaces.is_continuous(space) or spaces.is_finite_set(space)):
        raise MismatchError(f"Predestined needs a Box or Discrete action space, but got {space}.")
