import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import deluca_lite as dl
from deluca_lite.agents import Deep

STATES = np.array([[1.0, 0], [0, 1], [1, 1]])


def play(agent, indices, rewards, end=True):
    """Makes the agent take `indices`, by acting again until it does."""
    for t, (state, index, reward) in enumerate(zip(STATES, indices, rewards, strict=True)):
        while agent(state) != index:
            pass
        agent.feed(reward, state, end and t == 2)


def zeroed(**settings):
    agent = Deep(2, [0, 1], learning_rate=0.1, gamma=0.5, max_episode_length=6, **settings)
    agent.W = np.zeros((2, 2))
    return agent


def test_the_worked_example():
    agent = zeroed()
    play(agent, [0, 1, 1], [1, 1, 1])
    assert agent.current_episode_length == 3
    np.testing.assert_array_equal(agent.episode_rewards, [1, 1, 1, 0, 0, 0])
    np.testing.assert_allclose(agent.episode_grads[0], [[0.5, -0.5], [0, 0]])
    agent.update()
    np.testing.assert_allclose(agent.W, [[0.0375, -0.0375], [-0.125, 0.125]], atol=1e-7)
    assert agent.current_episode_length == 0


def test_several_episodes_give_the_mean_of_their_steps():
    singles = []
    together = zeroed()
    for episode in (([0, 1, 1], [1, 1, 1]), ([1, 1, 0], [2, 0, -1])):
        play(together, *episode)
        play(alone := zeroed(), *episode)
        alone.update()
        singles.append(alone.W)
    assert together.update()["episodes"] == 2
    np.testing.assert_allclose(together.W, np.mean(singles, axis=0), atol=1e-7)


def test_plain_ascent_is_optaxs_sgd():
    agent = zeroed(optimizer=optax.sgd(0.1))
    play(agent, [0, 1, 1], [1, 1, 1])
    agent.update()
    np.testing.assert_allclose(agent.W, [[0.0375, -0.0375], [-0.125, 0.125]], atol=1e-7)


def test_the_baseline_removes_the_steps_that_a_constant_return_causes():
    norms = {}
    for baseline in (False, True):
        agent = zeroed(baseline=baseline)
        agent.lr = 0
        for _ in range(100):
            play(agent, [0, 1, 1], [1, 1, 1])
            norms[baseline] = agent.update()["gradient_norm"]
    assert norms[True] < 0.01 * norms[False]


@given(st.integers(0, 2**16))
def test_the_jacobian_and_the_score_match_autodiff(seed):
    random = np.random.default_rng(seed)
    state, w = random.normal(size=3), 2 * random.normal(size=(3, 4))
    expected = jax.jacobian(jax.nn.softmax)(jnp.asarray(state @ w))
    np.testing.assert_allclose(Deep.softmax_grad(Deep.policy(state, w)), expected, atol=1e-6)

    agent = Deep(3, range(4), seed=seed)
    agent.W = w
    index = agent(state)
    agent.feed(0.0)
    score = jax.grad(lambda w: jax.nn.log_softmax(state @ w)[index])(jnp.asarray(w))
    np.testing.assert_allclose(agent.episode_grads[0], score, atol=1e-5)


@pytest.mark.parametrize("logit", [100, 1e4])
def test_huge_logits_do_not_overflow(logit):
    agent = zeroed()
    agent.W = [[logit, 0], [0, 0]]
    assert agent([1, 0]) == 0
    agent.feed(1.0)
    np.testing.assert_allclose(agent.probs, [1, 0], atol=1e-30)
    assert np.isfinite(agent.episode_grads).all()
    assert agent.log_prob([1, 0], 1) == -logit


@pytest.mark.parametrize(
    ("space", "values"),
    [(gymnasium.spaces.Discrete(3, start=-1), [-1, 0, 1]), ([-1, 1],) * 2, ([0.5, 2.0],) * 2],
)
def test_the_env_gets_the_value_and_the_gradient_uses_the_index(space, values):
    agent = Deep(1, space)
    agent.W = np.zeros((1, len(values)))
    for step in range(30):
        index = values.index(agent([1.0]))
        agent.feed(0.0)
        assert agent.episode_grads[step].argmax() == index


def test_actions_follow_the_probabilities():
    agent = Deep(4, [0, 1], seed=3)
    agent.W = 30 * (agent.W - 0.5)
    steps = dl.rollout(agent, "CartPole-v1", length=500, num_envs=16)
    chance = np.asarray(agent.action_probs(steps.obs))[..., 1]
    for likely in (chance > 0.5, chance <= 0.5):
        assert steps.action[likely].mean() == pytest.approx(chance[likely].mean(), abs=0.02)
    np.testing.assert_allclose(steps.log_prob, agent.log_prob(steps.obs, steps.action), atol=1e-4)


def test_it_solves_cartpole_and_scores_the_same_on_gymnasiums():
    env = dl.make_env("CartPole-v1")
    runs = [dl.train(dl.make_agent("deep", env, s), env, 150_000, s) for s in (100, 101, 102)]
    assert min(dl.evaluate(run.agent, env).mean for run in runs) >= 475
    assert dl.evaluate(runs[0].agent, "gym:CartPole-v1", episodes=4).mean >= 475


def moves_in_an_episode(agent):
    before = agent.W
    agent(np.ones(2))
    agent.feed(1.0, np.ones(2), True)
    agent.update()
    return bool((before != agent.W).any())


def test_optimisers_that_optax_wraps():
    injected = Deep(2, [0, 1], 0.1, optimizer=optax.inject_hyperparams(optax.sgd))
    assert moves_in_an_episode(injected)
    injected.learning_rate = 0.0
    assert not moves_in_an_episode(injected)
    every_second = Deep(2, [0, 1], optimizer=optax.MultiSteps(optax.sgd(0.1), 2))
    assert [moves_in_an_episode(every_second) for _ in range(2)] == [False, True]
    with pytest.raises(TypeError, match="schedule goes inside"):
        Deep(2, [0, 1], optimizer=optax.linear_schedule(1.0, 0.0, 10))
