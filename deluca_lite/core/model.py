"""An env's optional model hooks, as model-based controllers use them: on flat vectors."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax.flatten_util import ravel_pytree

from deluca_lite.core import spaces
from deluca_lite.core.authoring import full_precision
from deluca_lite.core.env import Env, observe, whole_state
from deluca_lite.core.errors import MismatchError
from deluca_lite.core.settings import Rule
from deluca_lite.core.tracing import PyTree, float_dtype


def flat(tree: PyTree) -> jax.Array:
    """The leaves of `tree` as one vector of floats."""
    return ravel_pytree(jax.tree.map(lambda leaf: jnp.asarray(leaf, float_dtype()), tree))[0]


class Model:
    """`env` with a vector `x` for its physical state, and a vector `u` for its control."""

    def __init__(self, env: Env) -> None:
        self.env = env
        state, self.physical = ravel_pytree(env.get_physical(whole_state(env)))
        levels = env.action_levels()
        example = spaces.example(env._spaces[1]) if levels is None else jnp.asarray(levels)[0]
        control, self._control = ravel_pytree(
            jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, float_dtype()), example)
        )
        self.state_size, self.control_size = len(state), len(control)

    @full_precision()
    def step(self, x: jax.Array, u: jax.Array) -> jax.Array:
        return flat(self.env.drive(self.physical(x), self._control(u)))

    @full_precision()
    def cost(self, x: jax.Array, u: jax.Array) -> jax.Array:
        return flat(self.env.smooth_cost(self.physical(x), self._control(u))).reshape(())

    def observe(self, x: jax.Array) -> PyTree:
        return observe(self.env, whole_state(self.env, self.physical(x)))

    @full_precision()
    def state(self, obs: PyTree) -> jax.Array:
        return flat(self.env.state_from_obs(obs))

    @full_precision()
    def equilibrium(self) -> tuple[jax.Array, jax.Array]:
        """The env's `x` and `u` at rest, or zeros if it names none."""
        if (pair := self.env.equilibrium()) is None:
            return jnp.zeros(self.state_size), jnp.zeros(self.control_size)
        x, u = map(flat, pair)
        if (len(x), len(u)) != (self.state_size, self.control_size):
            raise ValueError(
                f"{type(self.env).__name__}.equilibrium gives {len(x)} state and {len(u)} control "
                f"values; expected {self.state_size} and {self.control_size}."
            )
        return x, u


def control_limits(env: Env | None, space: Any) -> tuple[jax.Array, jax.Array]:
    """The least and the greatest control that the actions of `space` can give."""
    if isinstance(space, Box):
        return flat(space.low), flat(space.high)
    levels = _levels(env, space)
    return levels.min(axis=0), levels.max(axis=0)


def nearest_action(env: Env | None, space: Any, u: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The action of `space` that comes closest to the control `u`, and the control it gives."""
    if isinstance(space, Box):
        u = jnp.clip(u, *control_limits(env, space))
        return u.reshape(space.shape), u
    levels = _levels(env, space)
    # Not by distances, which round alike when `u` is tiny or huge beside the levels.
    index = jnp.argmax((levels * u[None]).sum(axis=1) - _excess(levels)).astype(jnp.int32)
    return spaces.action_at(space, index), levels[index]


def _excess(levels: jax.Array) -> jax.Array:
    half_squares = (levels**2).sum(axis=1) / 2
    return half_squares - half_squares.min()


def _levels(env: Env | None, space: Any) -> jax.Array:
    levels = spaces.all_actions(space) if env is None else env.action_levels()
    if len(levels) != space.n:
        raise ValueError(f"Got {len(levels)} action levels; expected one for each of {space}.")
    return jnp.asarray(levels, float_dtype()).reshape(int(space.n), -1)


def has_equilibrium(env: Env) -> bool:
    return jax.eval_shape(lambda: env.equilibrium()) is not None


def require_model(agent: str, env: Any, *, state: bool, equilibrium: bool) -> None:
    """Raise `MismatchError` unless `env` has the hooks that `agent` needs. Compiles nothing."""
    if not isinstance(env, Env):
        raise MismatchError(
            f"{agent} needs a model, and a Gymnasium env has none. Make the agent for a "
            "deluca_lite env with the same physics; it then runs on this one too."
        )
    name, (observation_space, action_space) = type(env).__name__, env._spaces
    lacks = f"{agent} needs a model, and {name}"
    if spaces.is_finite_set(action_space):
        hooks = ("action_levels", "drive", "smooth_cost")
        if missing := [f"{h}()" for h in hooks if getattr(type(env), h) is getattr(Env, h)]:
            raise MismatchError(
                f"{lacks} has discrete actions with no continuous input behind them: it does not "
                f"define {', '.join(missing)}."
            )
    elif not isinstance(action_space, Box) or not np.issubdtype(action_space.dtype, np.floating):
        raise MismatchError(f"{lacks} acts in {action_space}; expected a float Box or Discrete.")
    if equilibrium and not has_equilibrium(env):
        raise MismatchError(f"{lacks} defines no equilibrium() to linearise about.")
    obs = spaces.example(observation_space)
    if state and jax.eval_shape(lambda obs: env.state_from_obs(obs), obs) is None:
        raise MismatchError(
            f"{agent} needs the whole state, and {name}'s state_from_obs() does not give it. LQG "
            "and DRC work from partial observations."
        )


def _own_copy(label: str, env: Any) -> Env:
    if not isinstance(env, Env):
        raise TypeError(f"{label} is {env!r}; expected an instance of deluca_lite.envs.Env.")
    return env._as_model()


type ModelEnv = Annotated[Env, Rule(_own_copy, traced=True)]
"""A setting that holds a copy of an env, so that later changes to the env do not reach it."""
