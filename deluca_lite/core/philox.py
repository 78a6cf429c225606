"""The few keys that start a run, hashed on the host, word for word as `jax.random` makes them.

JAX would compile a program for them, and wait for the device at each call. The hash is
Philox4x32-10 (Salmon et al. 2011).
"""

Key = tuple[int, int]

_WORD = 2**32


def seeded(seed: int) -> Key:
    return _hash((0, 0), (0, seed, 0, 0))


def child(key: Key, number: int) -> Key:
    """Both `fold_in(key, number)` and `split(key, count)[number]`."""
    return _hash(key, (0, 0, 0, number))


def _hash(key: Key, counter: tuple[int, int, int, int]) -> Key:
    (left, right), (a, b, c, d) = key, counter
    for _ in range(10):
        high_a, low_a = divmod(a * 0xD2511F53, _WORD)
        high_c, low_c = divmod(c * 0xCD9E8D57, _WORD)
        a, b, c, d = high_c ^ b ^ left, low_c, high_a ^ d ^ right, low_a
        left, right = (left + 0x9E3779B9) % _WORD, (right + 0xBB67AE85) % _WORD
    return a, b
