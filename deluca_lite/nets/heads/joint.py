"""The head for a Dict or a Tuple of actions."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from deluca_lite.nets._checks import split, unpack
from deluca_lite.nets.heads.base import Head


@dataclass(frozen=True)
class Joint(Head):
    """Independent heads for the parts of a Dict or a Tuple. Everything nests like the action."""

    keys: tuple[str, ...] | None
    parts: tuple[Head, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def init(self, log_std: ArrayLike = 0.0) -> Any:
        return self._pack([part.init(log_std) for part in self.parts])

    def noise(self, key: Array, shape: tuple[int, ...] = ()) -> Any:
        keys = jax.random.split(key, len(self.parts))
        return self._pack([part.noise(k, shape) for part, k in zip(self.parts, keys, strict=True)])

    def sample(self, params: Any, outputs: Array, noise: Any) -> Any:
        return self._pack(self._each("sample", params, self._split(outputs), noise))

    def mode(self, params: Any, outputs: Array) -> Any:
        return self._pack(self._each("mode", params, self._split(outputs)))

    def log_prob(self, params: Any, outputs: Array, raw: Any) -> Array:
        return jnp.stack(self._each("log_prob", params, self._split(outputs), raw)).sum()

    def action_log_prob(self, params: Any, outputs: Array, action: Any) -> Array:
        return jnp.stack(self._each("action_log_prob", params, self._split(outputs), action)).sum()

    def entropy(self, params: Any, outputs: Array) -> Array:
        return jnp.stack(self._each("entropy", params, self._split(outputs))).sum()

    def to_action(self, raw: Any) -> Any:
        return self._pack(self._each("to_action", raw))

    def to_raw(self, action: Any) -> Any:
        return self._pack(self._each("to_raw", action))

    def _each(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method of every part on its share of each argument."""
        shares = [unpack(argument, self.keys, len(self.parts)) for argument in arguments]
        return [getattr(part, method)(*own) for part, *own in zip(self.parts, *shares, strict=True)]

    def _split(self, outputs: Array) -> Any:
        return self._pack(split("vector of outputs", outputs, [part.size for part in self.parts]))

    def _pack(self, values: list[Any]) -> Any:
        return tuple(values) if self.keys is None else dict(zip(self.keys, values, strict=True))
