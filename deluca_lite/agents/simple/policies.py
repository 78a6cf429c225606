"""Deterministic linear and MLP policies, for `ZeroOrder` to train."""

import math
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite import nets
from deluca_lite.core import small, spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.errors import as_mismatch
from deluca_lite.core.settings import Sizes
from deluca_lite.core.tracing import PyTree
from deluca_lite.core.trajectory import Decision

_CLIP = 10.0
"""In standard deviations. A feature that has hardly varied yet would otherwise swamp the rest."""


class Policy(Agent):
    """Observations as features, standardised by `params["moments"]`; outputs as an action."""

    observation_space: Any
    action_space: Any
    _: KW_ONLY
    normalize: bool = True

    def setup(self) -> None:
        self.action_space = spaces.as_space(self.action_space)

    @classmethod
    def check_env(cls, env: Any) -> None:
        with as_mismatch():
            spaces.map_space(_output_size, env.action_space)

    def init_network(self, key: jax.Array, inputs: int, outputs: int) -> dict[str, Any]:
        raise NotImplementedError

    def outputs(self, params: dict[str, Any], features: jax.Array) -> jax.Array:
        raise NotImplementedError

    def features(self, obs: PyTree) -> jax.Array:
        return nets.observation_encoder(self.observation_space)(obs)

    def init(self, key: jax.Array) -> dict[str, Any]:
        inputs = nets.observation_encoder(self.observation_space).size
        outputs = sum(jax.tree.leaves(spaces.map_space(_output_size, self.action_space)))
        moments = {"moments": nets.Moments.empty(inputs)} if self.normalize else {}
        return self.init_network(key, inputs, outputs) | moments

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> None:
        return None

    def act(
        self, params: dict[str, Any], memory: None, obs: PyTree, noise: None, explore: bool
    ) -> Decision:
        features = self.features(obs)
        if self.normalize:
            moments = params["moments"]
            limit = jnp.where(moments.count > 0, _CLIP, jnp.inf)
            features = small.each(
                lambda x, mean, scale: jnp.clip((x - mean) * scale, -limit, limit),
                features,
                moments.mean,
                1 / moments.std,
            )
        outputs, used = self.outputs(params, features), 0

        def next_part(part: Any) -> jax.Array:
            nonlocal used
            start, used = used, used + _output_size(part)
            return _to_action(part, outputs[start:used])

        return Decision(spaces.map_space(next_part, self.action_space))


class LinearPolicy(Policy):
    """outputs = features · weights + bias, which start at zero.

    The largest output picks a discrete action. For a Box, outputs from −1 to 1 span its bounds.

    Args:
        normalize: Standardise observations, by running moments that `ZeroOrder` gathers.
        bias: Whether there is a constant term.
    """

    _: KW_ONLY
    bias: bool = True

    def init_network(self, key: jax.Array, inputs: int, outputs: int) -> dict[str, Any]:
        bias = {"bias": jnp.zeros(outputs)} if self.bias else {}
        return {"weights": jnp.zeros((inputs, outputs))} | bias

    def outputs(self, params: dict[str, Any], features: jax.Array) -> jax.Array:
        outputs = small.vecmat(features, params["weights"])
        return small.each(jnp.add, outputs, params["bias"]) if self.bias else outputs


class MLPPolicy(Policy):
    """A multilayer perceptron whose outputs start at zero, and act as `LinearPolicy`'s do.

    Args:
        hidden: The hidden layers' sizes.
        activation: "tanh", "relu", "elu", "gelu" or "silu".
        normalize: Standardise observations, by running moments that `ZeroOrder` gathers.
    """

    hidden: Sizes = (16,)
    activation: str = "tanh"

    def init_network(self, key: jax.Array, inputs: int, outputs: int) -> dict[str, Any]:
        return {"layers": self._network().init(key, inputs, outputs)}

    def outputs(self, params: dict[str, Any], features: jax.Array) -> jax.Array:
        return self._network().apply(params["layers"], features)

    def _network(self) -> nets.MLP:
        return nets.MLP(self.hidden, self.activation, output_scale=0.0)


def _output_size(part: Any) -> int:
    if spaces.is_finite_set(part):
        return int(part.n)
    return math.prod(part.shape) if spaces.is_continuous(part) else nets.action_head(part).size


def _to_action(part: Any, outputs: jax.Array) -> jax.Array:
    if spaces.is_finite_set(part):
        return spaces.action_at(part, small.argmax(outputs))
    if not spaces.is_continuous(part):
        head = nets.action_head(part)
        return head.to_action(head.mode({}, outputs))
    bounded = np.isfinite(part.low) & np.isfinite(part.high)
    low, high = np.where(bounded, part.low, -1) / 2, np.where(bounded, part.high, 1) / 2
    return jnp.clip(low + high + (high - low) * outputs.reshape(part.shape), part.low, part.high)
