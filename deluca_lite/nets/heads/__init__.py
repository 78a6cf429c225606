"""Action heads: a network's outputs as a distribution over an action space."""

import numpy as np
from gymnasium import spaces

from deluca_lite.core import small
from deluca_lite.core.spaces import Choices
from deluca_lite.nets._checks import choices_of, parts_of
from deluca_lite.nets.heads.base import Head
from deluca_lite.nets.heads.categorical import Categorical, Listed, Unrolled
from deluca_lite.nets.heads.gaussian import Gaussian, SquashedGaussian
from deluca_lite.nets.heads.joint import Joint


def action_head(space: spaces.Space, squash: bool = False) -> Head:
    """The head for a space. A Box's actions are clipped to its bounds, or squashed by tanh."""
    if isinstance(space, spaces.Discrete) and space.n <= small.UNROLL_LIMIT:
        return Unrolled(*choices_of(space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Categorical(*choices_of(space))
    if isinstance(space, Choices):
        return Listed((), (space.n,), (0,), space.shape, tuple(space.values.ravel().tolist()))
    if isinstance(space, spaces.MultiBinary):
        return action_head(spaces.MultiDiscrete(np.full(space.shape, 2)))
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys, parts = parts_of(space)
        return Joint(keys, tuple(action_head(part, squash) for part in parts))
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise TypeError(
            f"There is no action head for {space}. Expected a Box of floats, Discrete, "
            "MultiDiscrete (for integers), MultiBinary, or a Dict or Tuple of them."
        )
    if squash and not (space.is_bounded() and np.all(space.low < space.high)):
        raise ValueError(
            f"Squashing needs finite bounds with low < high, but got {space}. Use squash=False."
        )
    low, high = tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist())
    return (SquashedGaussian if squash else Gaussian)(space.shape, low, high)
