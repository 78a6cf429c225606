"""The keys that a seed starts, which the host hashes itself, against JAX's."""

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies
from support import assert_same, compilations

from deluca_lite.core import keys


@pytest.mark.parametrize(("purpose", "tag"), [("train", 0x69617274), ("", 0), ("éé", 0xA9C3A9C3)])
@hypothesis.given(seed=strategies.integers(0, 2**32 - 1), count=strategies.integers(1, 3))
@hypothesis.example(seed=2**32 - 1, count=3)
def test_a_seeds_keys_are_those_of_jax_random(purpose, tag, seed, count):
    stream = jax.random.fold_in(jax.random.key(np.uint32(seed), impl="philox4x32"), np.uint32(tag))
    assert_same(keys.stream(seed, purpose), stream)
    assert_same(keys.first_keys(seed, purpose, count), jax.random.split(stream, count))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_traced_seed_gives_the_same_keys(count):
    def both(seed):
        return keys.stream(seed, "éé"), keys.first_keys(seed, "train", count)

    assert_same(jax.jit(both)(np.uint32(2**32 - 1)), both(2**32 - 1))


def test_a_seed_becomes_keys_without_a_compilation():
    with compilations() as compiled:
        keys.first_keys(1, "train", 37)
    assert compiled == []
