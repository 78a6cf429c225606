"""Action values as a state value plus advantages (Wang et al. 2016)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from deluca_lite.core import keys
from deluca_lite.nets.mlp import (
    MLP,
    Architecture,
    apply_hidden,
    check_activation,
    init_hidden,
    layer_sizes,
)


def dueling_q(value: ArrayLike, advantages: ArrayLike) -> Array:
    """Q = V + A − mean(A), over the last axis alone. V is a scalar or lacks that axis."""
    value, advantages = jnp.asarray(value, float), jnp.asarray(advantages, float)
    if advantages.ndim == 0 or value.shape not in ((), advantages.shape[:-1]):
        raise ValueError(
            f"Expected advantages [..., actions] and a value [...], but got the shapes "
            f"{list(advantages.shape)} and {list(value.shape)}."
        )
    value = jnp.broadcast_to(value, advantages.shape[:-1])[..., None]
    return value + advantages - advantages.mean(axis=-1, keepdims=True)


class DuelingOutput(NamedTuple):
    """V, A, Q and softmax(Q). With quantiles, the first three gain a leading axis for them."""

    value: Array
    advantages: Array
    q: Array
    probs: Array


@dataclass(frozen=True)
class Dueling:
    """An architecture with shared `hidden` layers, then a `value` and an `advantage` stream.

    With `quantiles` = N each quantile has its own V: ask for N · actions outputs, and reshape
    them to [N, actions].
    """

    hidden: Sequence[int] = (64,)
    activation: str = "relu"
    value: Architecture = MLP((64,), "relu")  # noqa: RUF009 (immutable)
    advantage: Architecture = MLP((64,), "relu")  # noqa: RUF009
    quantiles: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", layer_sizes(self.hidden))
        check_activation(self.activation)
        if self.quantiles is not None and self.quantiles < 1:
            raise ValueError(f"quantiles must be None or at least 1, but got {self.quantiles}.")

    def init(self, key: Array, input_size: int, output_size: int) -> dict[str, Any]:
        num_values = self.quantiles or 1
        if output_size % num_values:
            raise ValueError(
                f"Expected output_size = {num_values} quantiles × actions, but got {output_size}."
            )
        shared_key, value_key, advantage_key = keys.split(key, 3)
        sizes = (input_size, *self.hidden)
        return {
            "shared": init_hidden(shared_key, sizes),
            "value": self.value.init(value_key, sizes[-1], num_values),
            "advantage": self.advantage.init(advantage_key, sizes[-1], output_size),
        }

    def streams(self, params: dict[str, Any], x: Array) -> DuelingOutput:
        """Everything that the head computes. `probs` uses the mean of Q over any quantiles."""
        features = apply_hidden(params["shared"], x, self.activation)
        leading = () if self.quantiles is None else (self.quantiles,)
        value = self.value.apply(params["value"], features).reshape(leading)
        advantages = self.advantage.apply(params["advantage"], features).reshape(*leading, -1)
        q = dueling_q(value, advantages)
        return DuelingOutput(value, advantages, q, jax.nn.softmax(q.mean(axis=0) if leading else q))

    def apply(self, params: dict[str, Any], x: Array) -> Array:
        return self.streams(params, x).q.ravel()
