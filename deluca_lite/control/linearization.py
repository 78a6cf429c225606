"""Linear and quadratic approximations of an env, by autodiff."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from deluca_lite.control.matrices import System
from deluca_lite.core import keys, spaces
from deluca_lite.core.authoring import full_precision
from deluca_lite.core.env import Env, whole_state
from deluca_lite.core.model import Model, flat, has_equilibrium
from deluca_lite.core.tracing import PyTree, is_concrete, is_float


def linearize(env: Env, state: PyTree = None, action: PyTree = None) -> tuple[jax.Array, jax.Array]:
    """`(A, B)`: the Jacobians of the next physical state in the state and in the action.

    It can be used under `jit`, `vmap` and `grad`. Pytrees count as their flattened leaves.

    Args:
        state: As `env.state` shows it. By default, the env's equilibrium.
        action: By default, the equilibrium's. Where discrete actions are levels of a continuous
            input, such as CartPole's force in newtons, it is that input. For other discrete
            actions, B is the change in the next state between neighbouring ones.
    """
    if not isinstance(env, Env):
        raise TypeError(f"Got {env!r}; expected a deluca_lite Env, which can be differentiated.")
    if (state is None or action is None) and not has_equilibrium(env):
        raise ValueError(f"{type(env).__name__} has no equilibrium(). Pass a state and an action.")
    jacobians = _jacobians(env._pure(), state, action)
    if is_concrete(jacobians) and not all(np.isfinite(matrix).all() for matrix in jacobians):
        raise ValueError(
            f"{type(env).__name__} has no finite derivative at the state {state} and the action "
            f"{action}."
        )
    return jacobians


@jax.jit
def _jacobians(env: Env, state: PyTree, action: PyTree) -> tuple[jax.Array, jax.Array]:
    if not any(map(is_float, jax.tree.leaves(env.get_physical(whole_state(env))))):
        raise TypeError(f"{type(env).__name__}'s state is discrete, so it has no derivatives.")
    model = Model(env)
    x, u = model.equilibrium()
    x, u = _sized("state", state, x), _sized("action", action, u)
    if spaces.is_finite_set(env._spaces[1]) and env.action_levels() is None:
        return _between_actions(model, x, u)
    return jax.jacfwd(model.step, (0, 1))(x, u)


def _sized(name: str, value: PyTree, default: jax.Array) -> jax.Array:
    vector = default if value is None else flat(value)
    if vector.shape != default.shape:
        raise ValueError(f"The {name} holds {len(vector)} numbers; expected {len(default)}.")
    return vector


def _between_actions(model: Model, x: jax.Array, u: jax.Array) -> tuple[jax.Array, jax.Array]:
    env, space = model.env, model.env._spaces[1]
    values = np.sort(spaces.all_actions(space).ravel())

    @full_precision()
    def step(x: jax.Array, u: jax.Array) -> jax.Array:
        state, key = whole_state(env, model.physical(x)), keys.stream(0, "model")
        after = jax.vmap(lambda action: flat(env.get_physical(env.dynamics(state, action, key))))
        columns = after(jnp.asarray(values)).T
        return jax.vmap(lambda column: jnp.interp(u[0], flat(values), column))(columns)

    return jax.jacfwd(step, (0, 1))(x, u)


def local_system(env: Env) -> System:
    """The env about its equilibrium. Terms of its cost that mix state and control are left out."""
    space = env.action_space
    bounds = (space.low, space.high) if isinstance(space, Box) else (-np.inf, np.inf)
    with jax.core.eval_context():
        matrices = _local_system(env._as_model(), *bounds)
        system = System(*(np.asarray(matrix, np.float64) for matrix in matrices))
    if not system.B.any() and type(env).set_physical is not Env.set_physical:
        warnings.warn(
            f"In the model of {type(env).__name__}, the control has no effect at the equilibrium. "
            "The part of the state that is not physical is zero there. If the control acts through "
            "that, define drive() with its usual values.",
            stacklevel=1,
        )
    return system


@jax.jit
def _local_system(env: Env, low: jax.Array, high: jax.Array) -> System:
    model = Model(env)
    x, u = model.equilibrium()
    # On a bound itself, an env that clips its actions would show half their effect.
    low, high = flat(low), flat(high)
    u += 1e-6 * (jnp.abs(u) + jnp.minimum(high - low, 1)) * ((u == low) * 1 - (u == high))
    A, B = jax.jacfwd(model.step, (0, 1))(x, u)
    C = jax.jacfwd(lambda x: flat(model.observe(x)))(x)
    return System(A, B, C, *(jax.hessian(model.cost, i)(x, u) / 2 for i in (0, 1)))
