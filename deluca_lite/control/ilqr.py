"""Iterative LQR with control limits (Tassa, Mansard and Todorov 2014)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.control.matrices import dot
from deluca_lite.core import small
from deluca_lite.core.authoring import full_precision
from deluca_lite.core.tracing import float_dtype, is_concrete, select

Stage = Callable[[jax.Array, jax.Array], jax.Array]

_STEP_SIZES = (1.0, 0.5, 0.25, 0.1, 0.03, 0.01)
_LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e6
_TOLERANCE = 1e-6
"""It stops when a full step promises less than this share of the cost."""


class Plan(NamedTuple):
    """Controls `[T, m]`, the states `[T + 1, n]` that they lead through, and their total cost."""

    controls: jax.Array
    states: jax.Array
    cost: jax.Array


@full_precision()
def solve_ilqr(
    step: Stage,
    cost: Stage,
    x0: Any,
    controls: Any,
    *,
    final_cost: Callable[[jax.Array], jax.Array] | None = None,
    limits: tuple[Any, Any] = (-jnp.inf, jnp.inf),
    iterations: Any = 100,
) -> Plan:
    """A local minimum of Σ cost(x, u) + final_cost(x_T) along x′ = step(x, u).

    The cost never rises: negative curvature is mirrored, a step must pass a line search, and one
    that fails is tried again with more damping.

    Args:
        x0: The first state, a vector.
        controls: The first guess, shaped `[T, m]`.
        limits: The least and the greatest control.
        iterations: The most that it takes.
    """
    x0, controls = jnp.asarray(x0, float_dtype()), jnp.asarray(controls, float_dtype())
    if x0.ndim != 1 or controls.ndim != 2 or not controls.size:
        raise ValueError(
            f"x0 and controls have the shapes {x0.shape} and {controls.shape}; expected a vector "
            "and [steps, inputs]."
        )
    if is_concrete(limits) and np.any(np.greater(*limits)):
        raise ValueError(f"Got the limits {limits}; expected the least control first.")
    low, high = (jnp.broadcast_to(jnp.asarray(x, x0.dtype), controls.shape[1:]) for x in limits)
    final = final_cost or (lambda x: jnp.zeros((), x.dtype))

    def follow(controls: jax.Array, states: jax.Array, gains: jax.Array) -> Plan:
        def advance(x: jax.Array, stage: Any) -> Any:
            u, expected, gain = stage
            u = jnp.clip(u + dot(gain, x - expected), low, high)
            return step(x, u), (u, x, cost(x, u))

        last, (taken, visited, costs) = jax.lax.scan(advance, x0, (controls, states, gains))
        return Plan(taken, jnp.vstack([visited, last]), costs.sum() + final(last))

    def improve(carry: Any) -> Any:
        plan, damping, count, _ = carry
        shifts, gains, promised = _backward(step, cost, final, plan, (low, high), damping)
        trials = jax.vmap(
            lambda size: follow(plan.controls + size * shifts, plan.states[:-1], gains)
        )(jnp.array(_STEP_SIZES, x0.dtype))
        best = jnp.argmin(jnp.where(jnp.isnan(trials.cost), jnp.inf, trials.cost))
        trial = jax.tree.map(lambda leaf: leaf[best], trials)
        better = trial.cost <= plan.cost
        done = (promised <= _TOLERANCE * jnp.abs(plan.cost)) | (damping > _MOST_DAMPING)
        damping = jnp.where(better, damping / 10, jnp.maximum(10 * damping, 0.1))
        return select(better, trial, plan), jnp.maximum(damping, _LEAST_DAMPING), count + 1, done

    length, inputs = controls.shape
    first = follow(controls, jnp.zeros((length, len(x0))), jnp.zeros((length, inputs, len(x0))))
    start = (first, jnp.asarray(_LEAST_DAMPING, x0.dtype), jnp.int32(0), jnp.asarray(False))
    return jax.lax.while_loop(lambda carry: (carry[2] < iterations) & ~carry[3], improve, start)[0]


def _backward(
    step: Stage, cost: Stage, final: Any, plan: Plan, limits: Any, damping: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each step's shift and feedback gain, and the fall in cost that they promise."""
    n = plan.states.shape[1]

    def expand(joint: jax.Array) -> Any:
        jacobian = jax.jacfwd(lambda z: step(z[:n], z[n:]))(joint)
        return jacobian, *_convex_expansion(lambda z: cost(z[:n], z[n:]), joint)

    def back(value: Any, stage: Any) -> Any:
        (slope, curvature), (u, (jacobian, gradient, hessian)) = value, stage
        q = gradient + dot(slope, jacobian)
        H = hessian + dot(jacobian.T, dot(curvature, jacobian))
        Huu, Hux = H[n:, n:], H[n:, :n]
        # Damping is relative to the curvature, so that the units of the cost do not matter. The
        # gradient's size stands in where the cost is flat.
        scale = jnp.diag(Huu) + jnp.abs(q[n:]) + jnp.finfo(u.dtype).tiny ** 0.5
        damped = Huu + damping * jnp.diag(scale)
        shift, free = _box_newton(damped, q[n:], limits[0] - u, limits[1] - u)
        gain = -_solve_free(damped, Hux, free)
        residual = q[n:] + dot(Huu, shift)
        slope = q[:n] + dot(residual, gain) + dot(shift, Hux)
        curvature = H[:n, :n] + dot(gain.T, dot(Huu, gain) + 2 * Hux)
        promised = -dot(shift, q[n:] + residual) / 2
        return (slope, (curvature + curvature.T) / 2), (shift, gain, promised)

    stages = jax.vmap(expand)(jnp.hstack([plan.states[:-1], plan.controls]))
    last = _convex_expansion(final, plan.states[-1])
    _, (shifts, gains, promised) = jax.lax.scan(back, last, (plan.controls, stages), reverse=True)
    return shifts, gains, promised.sum()


def _convex_expansion(function: Any, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The gradient, and the Hessian with its negative eigenvalues made positive."""
    values, vectors = jnp.linalg.eigh(jax.hessian(function)(point))
    return jax.grad(function)(point), dot(vectors * jnp.abs(values)[None], vectors.T)


def _box_newton(H: jax.Array, g: jax.Array, low: Any, high: Any) -> tuple[jax.Array, jax.Array]:
    """Minimise dᵀHd/2 + gᵀd from `low` to `high`, and say which entries no limit holds."""

    def free_at(d: jax.Array) -> jax.Array:
        slope = g + dot(H, d)
        return ~(((d <= low) & (slope > 0)) | ((d >= high) & (slope < 0)))

    def descend(search: Any) -> Any:
        d, count, _ = search
        slope = g + dot(H, d)
        move = -_solve_free(H, slope[:, None], free_at(d))[:, 0]
        # A clipped step can go uphill, so also try shorter ones, and those that end at a limit.
        room = jnp.where(move > 0, high - d, low - d) / jnp.where(move == 0, 1, move)
        sizes = jnp.append(jnp.clip(room * (1 + 1e-5), 0, 1), jnp.array([0, *_STEP_SIZES], d.dtype))
        trials = jnp.clip(d[None] + sizes[:, None] * move[None], low[None], high[None])
        falls = jax.vmap(lambda e: -dot(e, slope + dot(H, e) / 2))(trials - d[None])
        fallen = -dot(d, g + slope) / 2
        return trials[jnp.argmax(falls)], count + 1, falls.max() > _TOLERANCE * fallen

    if len(g) == 1:
        d = jnp.clip(-g / H[0], low, high)
    else:
        start = (jnp.zeros_like(g), jnp.int32(0), jnp.asarray(True))
        d = jax.lax.while_loop(lambda s: s[2] & (s[1] < 10 * len(g)), descend, start)[0]
    return d, free_at(d)


def _solve_free(H: jax.Array, right: jax.Array, free: jax.Array) -> jax.Array:
    """H⁻¹ · right within the free rows, and zero in the others."""
    right = jnp.where(free[:, None], right, 0)
    return small.solve_definite(jnp.where(free[:, None] & free[None], H, jnp.eye(len(H))), right)
