import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import deluca_lite as dl
from deluca_lite.core import draws

KINDS = ["philox4x32", "threefry2x32"]


def some_keys(kind, shape):
    return jax.random.split(jax.random.key(7, impl=kind), shape)


def assorted_draws(key):
    first, second = jax.random.split(key)
    return (
        jax.random.normal(key, (3,)),
        jax.random.uniform(first, (2, 3)),
        jax.random.bits(jax.random.fold_in(second, 9), (5,), jnp.uint8),
        jax.random.bits(key, (20,)),
        jax.random.bernoulli(key),
    )


@pytest.mark.parametrize(("x64", "shape"), [(False, ()), (False, (2, 5)), (True, (5,))])
def test_vectorised_keys_draw_what_plain_ones_do_under_any_number_of_vmaps(x64, shape):
    def on_vectorised(key):
        kinds.append(key.dtype)
        return assorted_draws(key)

    def both(key):
        return draws.vectorised(on_vectorised, key), assorted_draws(key)

    kinds = []
    for _ in shape:
        both = jax.vmap(both)
    with jax.enable_x64(x64):
        ours, theirs = jax.jit(both)(some_keys(KINDS[0], shape))
    (kind,) = kinds
    assert (kind != dl.Random().get_key().dtype) == (jax.default_backend() == "cpu")
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, 1e-13 if x64 else 1e-6, strict=True)


class Drift(dl.envs.Env):
    max_steps = 3
    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Box(-1, 1, (1,))

    def init(self, key):
        return jnp.zeros(3)

    def dynamics(self, state, action, key):
        return jax.random.normal(key, (3,))

    def reward(self, state, action, next_state):
        return 0.0


class DriftWithKey(Drift):
    def init(self, key):
        return key

    def dynamics(self, state, action, key):
        return key

    def observe(self, state):
        return jax.random.normal(state, (3,))


def test_an_env_may_keep_its_key_and_draws_the_same_from_it():
    drawn, kept = (
        dl.rollout(dl.make_agent("random", env), env, 7, 8).next_obs
        for env in (Drift(), DriftWithKey())
    )
    np.testing.assert_allclose(drawn, kept, 1e-6)
    assert len(np.unique(drawn)) == drawn.size


def test_a_step_may_mix_its_key_with_others_and_its_effects_happen_once():
    steps, frozen = [], dl.Random(3).get_key()

    class Freezing(Drift):
        def dynamics(self, state, action, key):
            jax.debug.callback(lambda: steps.append(1))
            return jax.random.normal(jnp.where(state.any(), frozen, key), (3,))

    mixed, plain = (
        dl.rollout(dl.make_agent("zero", env), env, 2).next_obs[:, 0]
        for env in (Freezing(), Drift())
    )
    np.testing.assert_allclose(mixed, [plain[0], jax.random.normal(frozen, (3,))], 1e-6)
    jax.effects_barrier()
    assert len(steps) == 2


def test_a_kept_key_can_be_read_and_set_in_a_script():
    env = DriftWithKey()
    first, _ = env.reset(seed=0)
    start = env.state
    assert (env.step([0.0])[0] != first).all()
    env.state = start
    np.testing.assert_array_equal(env.reset_if(False), first)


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
