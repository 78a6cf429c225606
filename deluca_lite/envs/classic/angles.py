import math
from typing import Any

import jax
import jax.numpy as jnp


def wrap_angle(angle: jax.Array) -> jax.Array:
    """The same angle in [−π, π]. One already there is unchanged, to the last bit."""
    return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))


def sin_cos(angle: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Both at once, to within 3e-7.

    On a CPU, JAX's own take a third of a step. A series is vectorised across envs.
    """
    if jnp.result_type(angle) != jnp.float32:
        return jnp.sin(angle), jnp.cos(angle)
    half_turns = jnp.round(angle * (1 / math.pi))
    # π in two parts, the first so short that its multiples are exact.
    rest = jnp.clip(angle - half_turns * 3.140625 - half_turns * (math.pi - 3.140625), -2, 2)
    sign = 1 - 2 * (half_turns - 2 * jnp.floor(half_turns / 2))

    def series(first_power: int, last_power: int) -> jax.Array:
        total: Any = 0.0
        for power in range(last_power, first_power - 1, -2):
            total = 1 / math.factorial(power) - square * total
        return sign * total

    square = rest * rest
    return rest * series(1, 11), series(0, 12)
