"""Random keys. All are Philox, which on a CPU is several times cheaper than JAX's default."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core import philox
from deluca_lite.core.tracing import has_key_dtype, is_concrete

KIND = "philox4x32"


def check_seed(seed: Any) -> Any:
    """`seed` as uint32, or an error. JAX would wrap a larger one onto another seed's stream."""
    if isinstance(seed, jax.core.Tracer) and jnp.issubdtype(seed.dtype, jnp.integer):
        return seed.astype(jnp.uint32)
    if is_key(seed):
        return jax.random.bits(seed, dtype=jnp.uint32)
    if isinstance(seed, int | np.integer | np.ndarray | jax.Array):
        value = np.asarray(seed)
        if value.shape == () and value.dtype.kind in "iu" and 0 <= value < 2**32:
            return np.uint32(value)
    raise ValueError(f"Got the seed {seed!r}; expected a whole number from 0 to 2**32 - 1.")


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and has_key_dtype(value)


def is_ours(value: Any) -> bool:
    return is_key(value) and jax.random.key_impl(value) == KIND


def stream(seed: Any, purpose: str) -> jax.Array:
    """The key for one use of `seed`, so that an agent and an env with equal seeds draw apart."""
    if is_concrete(seed := check_seed(seed)):
        return wrap(np.array(_host_stream(seed, purpose), np.uint32))
    return fold_in(_held(jax.random.key(seed, impl=KIND)), np.uint32(_tag(purpose)))


def first_keys(seed: Any, purpose: str, count: int = 2) -> Any:
    """The raw data of `split(stream(seed, purpose), count)`.

    Call it outside a program and pass the result in, which makes the program three hashes shorter.
    """
    if not is_concrete(seed := check_seed(seed)):
        return jax.random.key_data(split(stream(seed, purpose), count))
    key = _host_stream(seed, purpose)
    return np.array([philox.child(key, number) for number in range(count)], np.uint32)


def _host_stream(seed: Any, purpose: str) -> philox.Key:
    return philox.child(philox.seeded(int(seed)), _tag(purpose))


def _tag(purpose: str) -> int:
    return int.from_bytes(purpose.encode()[:4], "little")


def split(key: jax.Array, count: int = 2) -> jax.Array:
    """`jax.random.split`, in a form that compiles sooner."""
    return _held(jax.random.split(key, count))


def fold_in(key: jax.Array, number: Any) -> jax.Array:
    """`jax.random.fold_in`, in a form that compiles sooner."""
    return _held(jax.random.fold_in(key, number))


def _held(key: jax.Array) -> jax.Array:
    """XLA would else copy the hash that made `key`, 200 operations, into each of its users."""
    return key if is_concrete(key) else jax.lax.optimization_barrier(key)


def wrap(data: Any) -> jax.Array:
    """The key behind raw key data. State holds raw data, which dispatches faster."""
    return jax.random.wrap_key_data(data, impl=KIND)


def advance(data: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Raw key data to keep, and a key to use now."""
    keep, use = split(wrap(data))
    return jax.random.key_data(keep), use


def count_on(data: jax.Array) -> tuple[jax.Array, jax.Array]:
    """As `advance`, for use at every step, where a split would cost more than the step.

    Philox is made to give independent streams for consecutive keys (Salmon et al. 2011).
    """
    high, low = data[0], data[1] + 1
    return jnp.stack([high + (low == 0), low]), wrap(data)


def shifted(key: jax.Array, offset: Any) -> jax.Array:
    """The key `offset` places on, as in `count_on`. Unlike `fold_in`, it compiles no hash."""
    if isinstance(offset, int) and offset == 0:
        return key
    return wrap(jax.random.key_data(key) + jnp.array([0, 1], jnp.uint32) * jnp.uint32(offset))


class Random:
    """A stream of JAX keys for scripts."""

    def __init__(self, seed: int = 0) -> None:
        self.set_key(seed)

    def set_key(self, seed: int = 0) -> None:
        """Start the stream again from `seed`."""
        self._key = jax.random.key(check_seed(seed), impl=KIND)

    def get_key(self) -> jax.Array:
        """The stream's current key, which stays where it is."""
        return self._key

    def generate_key(self) -> jax.Array:
        """A new key, independent of all earlier ones."""
        if not isinstance(keys := jax.random.split(self._key), jax.core.Tracer):
            self._key, key = keys
            return key
        raise RuntimeError(
            "generate_key() was called under a JAX transform, where it would give one key for "
            "good. Generate the key outside and pass it in."
        )
