"""The compiled loops of fitted-Q evaluation: one for a table, one for a network."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from deluca_lite.core import keys
from deluca_lite.core.optimizers import make_clipped_optimizer
from deluca_lite.core.tracing import PyTree
from deluca_lite.nets import MLP, Encoder

STEPS_AN_ITERATION = 25
MOST_SWEEPS = 100_000


class Transitions(NamedTuple):
    obs: PyTree
    action: Any
    reward: Any
    next_obs: PyTree
    discount: Any
    """γ, or 0 after a termination."""
    next_probs: Any
    """The target policy's, at `next_obs`."""


class Limits(NamedTuple):
    n_iters: int
    polyak_coef: float
    min_loss_threshold: float


class Scaling(NamedTuple):
    """Brings a network's inputs and outputs near 1, so that one learning rate fits all units."""

    centre: Any
    spread: Any
    value: Any


def _iterate(
    step: Callable[[Any], tuple[Any, jax.Array, Any]], state: Any, limits: Limits, capacity: int
) -> tuple[Any, jax.Array, jax.Array, jax.Array]:
    """Repeat `step`, which gives the next state, its loss and whether nothing is left to do."""

    def body(carry: Any) -> Any:
        state, losses, count, _ = carry
        state, loss, is_settled = step(state)
        stop = is_settled | (loss < limits.min_loss_threshold) | ~jnp.isfinite(loss)
        return state, losses.at[count].set(loss), count + 1, stop

    first = (state, jnp.zeros(capacity), jnp.int32(0), jnp.asarray(False))
    return jax.lax.while_loop(lambda c: (c[2] < limits.n_iters) & ~c[3], body, first)


def _shares(rows: Transitions, counts: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Each row's share of the steps with its state and action. It stands for `counts` of them."""
    pair = (rows.obs, rows.action)
    return counts / jnp.maximum(jnp.zeros(shape).at[pair].add(counts)[pair], 1)


def _has_settled(old: jax.Array, new: jax.Array, size: jax.Array) -> jax.Array:
    """Whether each entry has moved by no more than the rounding of terms of that `size`."""
    return (jnp.abs(new - old) <= 2 * jnp.finfo(new.dtype).eps * size).all()


@functools.partial(jax.jit, static_argnames=("shape", "capacity"))
def fit_table(
    rows: Transitions, counts: jax.Array, limits: Limits, shape: tuple[int, ...], capacity: int
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The table, the losses, their number and whether it stopped early.

    Each iteration is an exact least-squares fit. Entries that no row visits stay 0.
    """
    pair, shares, zeros = (rows.obs, rows.action), _shares(rows, counts, shape), jnp.zeros(shape)

    def sweep(old: jax.Array, reward: jax.Array) -> tuple[jax.Array, jax.Array]:
        aims = reward + rows.discount * (rows.next_probs * old[rows.next_obs]).sum(axis=1)
        loss = (counts * (aims - old[pair]) ** 2).sum() / counts.sum()
        return old + limits.polyak_coef * (zeros.at[pair].add(shares * aims) - old), loss

    def step(state: Any) -> tuple[Any, jax.Array, jax.Array]:
        # Each entry has its own size, or a huge penalty that the target avoids would end the fit.
        old, sizes = state
        (new, loss), (sizes, _) = sweep(old, rows.reward), sweep(sizes, jnp.abs(rows.reward))
        return (new, sizes), loss, _has_settled(old, new, sizes)

    (table, _), losses, count, has_settled = _iterate(step, (zeros, zeros), limits, capacity)
    return table, losses, count, has_settled


@jax.jit
def occupancy(rows: Transitions, counts: jax.Array, first: jax.Array) -> jax.Array:
    """The target's discounted visits to each state and action, if the rows are all that happens."""
    onward = (_shares(rows, counts, first.shape) * rows.discount)[:, None] * rows.next_probs

    def step(old: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        new = first.at[rows.next_obs].add(old[rows.obs, rows.action][:, None] * onward)
        return new, jnp.zeros(()), _has_settled(old, new, new.max())

    return _iterate(step, first, Limits(MOST_SWEEPS, 1.0, 0.0), MOST_SWEEPS)[0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def network_values(
    network: MLP, encoder: Encoder, params: PyTree, scaling: Scaling, obs: PyTree
) -> jax.Array:
    def values(obs: PyTree) -> jax.Array:
        features = (encoder(obs) - scaling.centre) / scaling.spread
        return scaling.value * network.apply(params, features)

    return jax.vmap(values)(obs)


@functools.partial(jax.jit, static_argnums=(0, 1), static_argnames=("minibatch_size", "capacity"))
def fit_network(
    network: MLP,
    encoder: Encoder,
    rows: Transitions,
    count: Any,
    scaling: Scaling,
    bounds: tuple[float, float],
    limits: Limits,
    seed: Any,
    *,
    learning_rate: float,
    max_grad_norm: float,
    minibatch_size: int,
    capacity: int,
) -> tuple[PyTree, jax.Array, jax.Array, jax.Array]:
    """As `fit_table`, from the first `count` rows. No true value is outside `bounds`."""
    import optax

    def rate(step: jax.Array) -> jax.Array:
        """Falls to 0 over the second half, which averages the minibatches' noise away."""
        left = 1 - step / (limits.n_iters * STEPS_AN_ITERATION)
        return learning_rate * jnp.minimum(1, 2 * left)

    optimizer = functools.partial(make_clipped_optimizer, "adam", rate)

    def loss(params: PyTree, batch: Transitions, aims: jax.Array) -> jax.Array:
        values = network_values(network, encoder, params, scaling, batch.obs)
        chosen = (values * jax.nn.one_hot(batch.action, values.shape[1])).sum(axis=1)
        return (((chosen - aims) / scaling.value) ** 2).mean()

    def step(state: Any) -> tuple[Any, jax.Array, bool]:
        params, target, moments, data = state

        def descend(carry: Any, picks: jax.Array) -> Any:
            params, moments = carry
            batch = jax.tree.map(lambda leaf: leaf[picks], rows)
            later = network_values(network, encoder, target, scaling, batch.next_obs)
            later = jnp.clip((batch.next_probs * later).sum(axis=1), *bounds)
            aims = batch.reward + batch.discount * later
            value, gradient = jax.value_and_grad(loss)(params, batch, aims)
            # A target may earn far more than the logged policy. Under a fixed limit, the gradient
            # of each rare failure would then be clipped, and its value would come out too high.
            limit = max_grad_norm * jnp.maximum(jnp.abs(aims).mean() / scaling.value, 1) ** 2
            updates, moments = optimizer(limit).update(gradient, moments, params)
            return (optax.apply_updates(params, updates), moments), value

        data, key = keys.advance(data)
        picks = jax.random.randint(key, (STEPS_AN_ITERATION, minibatch_size), 0, count)
        (params, moments), losses = jax.lax.scan(descend, (params, moments), picks)
        target = optax.incremental_update(params, target, limits.polyak_coef)
        return (params, target, moments, data), losses.mean() * scaling.value**2, False

    init_key, key = keys.split(keys.stream(seed, "fqe"))
    params = network.init(init_key, encoder.size, rows.next_probs.shape[1])
    first = (params, params, optimizer(max_grad_norm).init(params), jax.random.key_data(key))
    state, *rest = _iterate(step, first, limits, capacity)
    return state[0], *rest  # type: ignore[return-value]
