"""What the agents that train networks on batches of steps have in common."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from deluca_lite.core import policy, sharding, spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.optimizers import make_clipped_optimizer
from deluca_lite.core.schedules import Steps
from deluca_lite.core.settings import Count, Fraction, NonNegative, Positive, Sizes
from deluca_lite.core.tracing import PyTree, cast_like
from deluca_lite.nets import Encoder, Moments, observation_encoder

_FEATURE_LIMIT = 10.0
"""Normalised features are clipped to this many standard deviations."""


class NeuralAgent(Agent):
    """The schedule, the observation normaliser and the gradient step of PPO and DQN.

    `params` is a dict, which holds the normaliser (or None) under "moments".
    """

    _: KW_ONLY
    horizon: Count = 128
    num_envs: Count = 8
    max_episode_length: Count = 1000
    gamma: Fraction = 0.99
    optimizer: Any = "adam"
    learning_rate: NonNegative = 1e-3
    learning_rate_decay: Fraction = 1.0
    max_grad_norm: Positive = 0.5
    hidden: Sizes = (64, 64)
    activation: str = "tanh"
    normalize_observations: bool = True

    _has_replay: ClassVar[bool] = False
    _mesh: ClassVar[Any] = None

    def setup(self) -> None:
        if self.observation_space is None or self.action_space is None:
            name = type(self).__name__
            raise TypeError(
                f"{name} needs an observation_space and an action_space. Pass both, or build it "
                f"with make_agent({name.lower()!r}, env)."
            )
        self.action_space = spaces.as_space(self.action_space)

    def schedule(self) -> Steps:
        return Steps(self.horizon, self.num_envs, self.max_episode_length)

    def _encoder(self) -> Encoder:
        return observation_encoder(self.observation_space)

    def _first_moments(self) -> Moments | None:
        return Moments.empty(self._encoder().size) if self.normalize_observations else None

    def _features(self, params: PyTree, obs: PyTree) -> jax.Array:
        """The networks' input for one observation."""
        features, moments = self._encoder()(obs), params["moments"]
        return features if moments is None else moments.normalize(features, _FEATURE_LIMIT)

    def _with_moments_of(self, params: PyTree, obs: PyTree) -> PyTree:
        """`params` once the normaliser has seen a batch's observations."""
        if params["moments"] is None:
            return params
        features = jax.vmap(jax.vmap(self._encoder()))(obs)
        return params | {"moments": params["moments"].update(features)}

    def _optimizer(self) -> Any:
        return make_clipped_optimizer(self.optimizer, self.learning_rate, self.max_grad_norm)

    def _minibatch_size(self) -> int:
        raise NotImplementedError

    def _learning_on(self, mesh: Any) -> Self:
        """A copy that shares the rows of each minibatch among the devices of `mesh`."""
        agent = self._assemble(self._values() | {"_mesh": mesh}, None)
        agent._seal()
        return agent

    def _fit(
        self, loss: Any, start: PyTree, minibatches: PyTree, common: tuple[Any, ...], progress: Any
    ) -> tuple[PyTree, dict[str, jax.Array]]:
        """`start`, the weights and their optimiser, after a step on each of `minibatches`.

        Those are `[steps, rows, ...]`. `loss(weights, *common, minibatch)` gives a mean over the
        rows, and metrics that are such means too. Their averages are returned.
        """

        def fit_share(start: PyTree, minibatches: PyTree, common: tuple[Any, ...]) -> Any:
            def step(carry: Any, minibatch: PyTree) -> Any:
                weights, optimizer = carry
                gradient, metrics = jax.grad(loss, has_aux=True)(weights, *common, minibatch)
                gradient = sharding.mean(gradient, self._mesh)
                return self._descend(weights, optimizer, gradient, progress), metrics

            end, metrics = jax.lax.scan(step, start, minibatches)
            return end, sharding.mean(jax.tree.map(jnp.mean, metrics), self._mesh)

        fit = sharding.spread(fit_share, self._mesh, in_axes=(None, 1, None), out_axes=None)
        return fit(start, minibatches, common)

    def _descend(
        self, weights: PyTree, state: PyTree, gradient: PyTree, progress: jax.Array
    ) -> tuple[PyTree, PyTree]:
        """The weights and the optimiser's state after one clipped, scheduled step."""
        steps, new_state = self._optimizer().update(gradient, state, weights)
        share = 1 - self.learning_rate_decay * progress
        moved = jax.tree.map(lambda old, step: old + share * step, weights, steps)
        # A user's network may have narrower floats than the settings do.
        return cast_like((moved, new_state), (weights, state), "The optimiser's step")

    def _for_observations(self, method: Callable[..., jax.Array], state: Any, obs: Any) -> Any:
        """`method(agent, state, features)`, for a user's observation or batch of them."""
        obs = spaces.to_jax(self.observation_space, obs, "observation", batched=True)
        return _over_observations(method, self._pure(), self._params(), state, obs)


@functools.partial(jax.jit, static_argnums=0)
def _over_observations(method: Any, agent: Any, params: PyTree, state: Any, obs: PyTree) -> Any:
    def for_one(obs: PyTree) -> jax.Array:
        return method(agent, state, agent._features(params, obs))

    return policy._over_batch(for_one, agent, obs)(obs)


def check_architecture(label: str, network: Any) -> None:
    """Refuse a setting that is neither None nor an architecture."""
    methods = (getattr(network, name, None) for name in ("init", "apply"))
    if network is not None and not all(map(callable, methods)):
        raise TypeError(
            f"{label} is {network!r}; expected an architecture, such as nets.MLP((64, 64)) or "
            "nets.Network(init, apply)."
        )
