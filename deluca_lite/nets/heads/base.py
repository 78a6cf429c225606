"""The interface of an action head."""

from abc import ABC, abstractmethod
from typing import Any

from jax import Array
from jax.typing import ArrayLike


class Head(ABC):
    """The distribution of one action, given `size` network outputs and its own `params`.

    A sample is *raw*: an index, or a Gaussian value before clipping or squashing. Store that for
    `log_prob`, and give the env `to_action(raw)`. Heads hold no arrays and compare by value.
    """

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of network outputs that it needs."""

    def init(self, log_std: ArrayLike = 0.0) -> Any:
        """Its free parameters. `log_std` is where each Gaussian's starts."""
        return {}

    @abstractmethod
    def noise(self, key: Array, shape: tuple[int, ...] = ()) -> Any:
        """The randomness for many samples: arrays whose leading axes are `shape`."""

    @abstractmethod
    def sample(self, params: Any, outputs: Array, noise: Any) -> Any:
        """A raw sample, from one slice of `noise`."""

    @abstractmethod
    def mode(self, params: Any, outputs: Array) -> Any:
        """The most likely raw sample."""

    @abstractmethod
    def log_prob(self, params: Any, outputs: Array, raw: Any) -> Array:
        """The log-probability or log-density of a raw sample, a scalar."""

    @abstractmethod
    def entropy(self, params: Any, outputs: Array) -> Array:
        """The expectation of −log_prob, a scalar."""

    @abstractmethod
    def to_action(self, raw: Any) -> Any:
        """A raw sample in the env's own values."""

    @abstractmethod
    def to_raw(self, action: Any) -> Any:
        """The inverse of `to_action`, except for what clipping or saturation has lost."""

    def action_log_prob(self, params: Any, outputs: Array, action: Any) -> Array:
        """`log_prob` of an action as the env got it. A bound has all the mass clipped onto it."""
        return self.log_prob(params, outputs, self.to_raw(action))

    def probs(self, params: Any, outputs: Array) -> Array:
        """The probability of each action of a Discrete space."""
        raise TypeError("Only a Discrete action space has a list of probabilities. Use log_prob.")
