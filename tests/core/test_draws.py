import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deluca_lite as dl
from deluca_lite.core import draws

KINDS = ["philox4x32", "threefry2x32"]


def some_keys(kind, shape):
    return jax.random.split(jax.random.key(7, impl=kind), shape)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    ("kind", "shape"), [(KINDS[0], (3,)), (KINDS[1], (6,)), (KINDS[1], (2, 2))]
)
def test_normal_draws_are_those_of_jax_under_any_number_of_vmaps(kind, shape, x64):
    def both(key):
        return draws.normal(key, shape), jax.random.normal(key, shape)

    with jax.enable_x64(x64):
        keys = some_keys(kind, (2, 5))
        for mapped, argument in [
            (both, keys[0, 0]),
            (jax.vmap(both), keys[0]),
            (jax.vmap(jax.vmap(both)), keys),
        ]:
            ours, theirs = jax.jit(mapped)(argument)
            np.testing.assert_allclose(ours, theirs, 1e-13 if x64 else 1e-6, strict=True)


@pytest.mark.parametrize(
    "probs", [[0.2, 0.0, 0.5, 0.3], [0, 1, 0], [1.0], [0.0, 3.0, 1.0, 0.0], np.arange(40) / 780]
)
def test_choices_are_those_of_jax(probs):
    def both(key):
        theirs = jax.random.choice(key, len(probs), p=jnp.asarray(probs))
        return draws.choice(key, jnp.asarray(probs)), theirs

    ours, theirs = jax.jit(jax.vmap(both))(some_keys(KINDS[1], 500))
    np.testing.assert_array_equal(ours, theirs, strict=True)


def test_an_agent_gets_the_very_keys_that_it_drew_whatever_their_kind():
    kind = "rbg"  # of four words, where Philox has two

    class Dice(dl.agents.Agent):
        def noise(self, key, shape):
            return {"keys": some_keys(kind, (*shape, 2)), "offset": jnp.ones(shape)}

        def act(self, params, memory, obs, noise, explore):
            assert jax.random.key_impl(noise["keys"]) == kind
            words = jax.random.key_data(noise["keys"][1])
            action = jnp.sum(words % 5 * jnp.arange(1, 5, dtype=jnp.uint32)) + noise["offset"]
            return dl.agents.Decision(action[None], memory)

    actions = dl.rollout(Dice(), dl.make_env("DoubleIntegrator-v0"), 4, 3).action
    words = np.asarray(jax.random.key_data(some_keys(kind, (4, 3, 2))))[:, :, 1]
    np.testing.assert_array_equal(actions[..., 0], words % 5 @ np.arange(1, 5) + 1)
