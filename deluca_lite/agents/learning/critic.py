"""A state-value function that learns on targets of about unit size, whatever the rewards' size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from deluca_lite import rl
from deluca_lite.core.tracing import PyTree
from deluca_lite.nets import MLP, Architecture, Moments
from deluca_lite.nets.batched import apply_batch
from deluca_lite.rl.returns import accumulate

_POPART_FEATURES = 32
_POPART_SCALES = (1e-4, 1e12)
_LINEAR = MLP(())


class RewardScale(NamedTuple):
    """The root mean square of the discounted sum of an episode's rewards so far.

    Unlike their standard deviation it cannot vanish while rewards do not, so none need clipping.
    """

    sums: jax.Array
    """One for each column. For a scale it does not matter whether the next batch continues it."""
    moments: Moments

    @classmethod
    def empty(cls, num_envs: int) -> RewardScale:
        return cls(jnp.zeros(num_envs), Moments.empty())

    @property
    def size(self) -> jax.Array:
        return jnp.hypot(self.moments.mean, self.moments.std)

    def update(self, rewards: jax.Array, done: jax.Array, gamma: Any) -> RewardScale:
        restarts = jnp.concatenate([jnp.zeros_like(done[:1]), done[:-1]])
        sums = accumulate(rewards, jnp.where(restarts, 0.0, gamma), self.sums, reverse=False)
        return RewardScale(jnp.where(done[-1], 0.0, sums[-1]), self.moments.update(sums))


@dataclass(frozen=True)
class Critic:
    """`network` as a value function.

    PopArt rescales a last linear layer. So that any architecture will do, that layer is added
    here, on top of the network's outputs.
    """

    network: Architecture
    popart: bool
    apply: Callable[[Architecture, PyTree, jax.Array], jax.Array] = apply_batch

    def init(self, key: jax.Array, input_size: int) -> PyTree:
        if not self.popart:
            return self.network.init(key, input_size, 1)
        network_key, last_key = jax.random.split(key)
        return {
            "network": self.network.init(network_key, input_size, _POPART_FEATURES),
            "last": _LINEAR.init(last_key, _POPART_FEATURES, 1)[0],
        }

    def first_statistics(self) -> rl.PopArtState | None:
        return rl.popart(1, None, *_POPART_SCALES)[0]() if self.popart else None

    def outputs(self, weights: PyTree, features: jax.Array) -> jax.Array:
        """What is regressed on the targets from `retarget`, for features `[..., size]`."""
        rows = features.reshape(-1, features.shape[-1])
        if self.popart:
            rows = self.apply(self.network, weights["network"], rows)
            return self.apply(_LINEAR, [weights["last"]], rows).reshape(features.shape[:-1])
        return self.apply(self.network, weights, rows).reshape(features.shape[:-1])

    def values(self, weights: PyTree, statistics: Any, features: jax.Array) -> jax.Array:
        outputs = self.outputs(weights, features)
        return statistics.scale[0] * outputs + statistics.shift[0] if self.popart else outputs

    def retarget(
        self, weights: PyTree, statistics: Any, targets: jax.Array, rate: Any
    ) -> tuple[PyTree, Any, jax.Array]:
        """Weights and statistics that give the same values, and the targets for `outputs`."""
        if not self.popart:
            return weights, statistics, targets
        _, update = rl.popart(1, rate / targets.size, *_POPART_SCALES)
        last, statistics = update(
            weights["last"], statistics, targets, jnp.zeros_like(targets, int)
        )
        targets = (targets - statistics.shift[0]) / statistics.scale[0]
        return weights | {"last": last}, statistics, targets
