"""The `shaping` hook of Deep and PPO, and the ready-made shapings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy import stats
from support import assert_close

import deluca_lite as dl
from deluca_lite.agents import (
    Compounding,
    Deep,
    InequityAversion,
    Lesson,
    SecondStream,
    SharedExperience,
)

TINY_PPO = {"horizon": 15, "num_envs": 2, "epochs": 4, "minibatches": 1, "hidden": (8,)}


def lesson_of(reward, ends=None, **fields):
    """Steps whose observations are their own numbers."""
    reward = np.asarray(reward, np.float32)
    obs, no = np.arange(reward.size).reshape(reward.shape), np.zeros(reward.shape, bool)
    ends = no if ends is None else np.asarray(ends, bool)
    return Lesson(obs, obs, reward, obs + 1, ends, no, 0 * reward, ~no).replace(**fields)


def after_an_episode(shaping, rewards):
    """The advantages that Deep used, read from its step from W = 0 on one-hot states."""
    agent = Deep(3, [0, 1], learning_rate=1.0, gamma=1.0, max_episode_length=5, shaping=shaping)
    agent.W, signs = np.zeros((3, 2)), []
    for state, reward in zip(np.eye(3), rewards, strict=True):
        signs.append(1 - 2 * agent(state))
        agent.feed(reward)
    agent.update()
    return 2 * np.asarray(agent.W)[:, 0] * signs


def centred(lesson):
    lesson = lesson.estimated()
    return lesson.replace(advantages=lesson.advantages - 1)


@pytest.mark.parametrize(
    ("shaping", "advantages"),
    [
        (lambda lesson: lesson.replace(reward=lesson.reward + 1), [3.25, 2.15, 1.2]),
        (lambda lesson: lesson.replace(borrowed=centred(lesson)), [-0.5, -0.7, -0.6]),
        (Compounding(), [0.254, 0.14, 0.2]),
        (SecondStream(lambda lesson: lesson.obs[..., 2], 2.0, 0.5), [0.75, 1.15, 2.2]),
    ],
)
def test_deep_learns_from_the_shaped_advantages(shaping, advantages):
    assert_close(after_an_episode(shaping, [0.1, -0.05, 0.2]), np.array(advantages))


def test_a_compounding_reward_below_minus_one_is_refused_with_the_reason():
    with pytest.raises(dl.DivergenceError, match=r"as they were.*more than the whole stake"):
        after_an_episode(Compounding(), [0.1, -1.5, 0.2])


def test_inequity_aversion_runs_on_across_columns_and_restarts_with_episodes():
    own, other = np.array([[0, 0], [1, 1]]), lesson_of([[0, 0.5], [0, 0]])
    shaped = jax.jit(
        lambda ends: InequityAversion(0, 0.5)(lesson_of(own, other=other, truncated=ends)).reward
    )
    assert_close(shaped(np.zeros((2, 2), bool)).T.ravel(), np.array([0, 0.5, -0.2, 0.32]))
    assert_close(shaped(np.eye(2, k=-1, dtype=bool)).T.ravel(), np.array([0, 0.5, 0, 0.725]))


@pytest.mark.parametrize("positive_only", [False, True])
def test_shared_experience_uses_the_others_critic_and_ignores_padding(positive_only):
    rewards, ratios = np.array([1.0, 0.0, 4.0]), np.array([0.5, 3.0, 1.0])
    other = lesson_of(
        [[1], [0], [4], [0]],
        [[0], [0], [1], [0]],
        valid=np.array([[1], [1], [1], [0]], bool),
        log_prob=-np.log([[0.5], [3.0], [1.0], [1.0]]),
        value=lambda obs: 1.0 * obs,
    )
    lesson = lesson_of(
        np.zeros((4, 1)),
        gamma=0.5,
        gae_lambda=0.0,
        value=lambda obs: 10.0 + 0 * obs,
        policy_log_prob=lambda obs, action: 0.0 * obs,
        other=other,
    )

    def borrow():
        borrowed = SharedExperience(2.0, positive_only, max_ratio=1.5)(lesson).borrowed
        return borrowed.advantages[:3, 0], borrowed.targets[:3, 0]

    errors, clipped = rewards + 0.5 * np.array([1, 2, 0]) - [0, 1, 2], np.minimum(ratios, 1.5)
    scores = (errors - errors.mean()) / errors.std()
    advantages = 2 * clipped * (np.maximum(scores, 0) if positive_only else scores)
    assert_close(jax.jit(borrow)(), (advantages, 10 + clipped * (rewards - [5, 5, 10])))


def test_ppo_learns_from_shaped_rewards_and_borrowed_steps():
    """The first player is paid for action 0, but ignores that. The second is paid for action 1."""

    def imitate(lesson):
        return SharedExperience()(lesson.replace(reward=0 * lesson.reward))

    game = dl.envs.MatrixGame([[[1, 0], [1, 1]], [[0, 0], [0, 1]]])
    first = {"name": "ppo", "gamma": 0.0, "learning_rate": 0.03, "shaping": imitate} | TINY_PPO
    pair = dl.make_agent("pair", game, first=first, second="random")
    assert dl.train(pair, game, 2000).agent.first.action_probs(np.arange(1, 5))[:, 1].min() > 0.9


def test_a_borrowed_action_at_a_bound_stands_for_all_that_was_clipped_onto_it():
    """One plain gradient step, from borrowed steps alone, all of them good and at the bound."""

    def borrow(lesson):
        zeros = 0 * lesson.reward
        own = lesson.replace(advantages=zeros, targets=zeros)
        return own.replace(borrowed=own.replace(action=0 * own.action + 1, advantages=zeros + 1))

    bias = dl.nets.Network(lambda key, inputs, outputs: jnp.full(outputs, 2.0), lambda b, x: b)
    once = {"horizon": 2, "num_envs": 1, "epochs": 1, "minibatches": 1, "hidden": ()}
    plain = {"optimizer": "sgd", "learning_rate": 1.0, "max_grad_norm": 1e6}
    box = Box(-1, 1, (1,))
    agent = dl.agents.PPO(
        observation_space=box, action_space=box, actor=bias, shaping=borrow, **once, **plain
    )
    for _ in range(2):
        agent([0.0])
        agent.feed(0.0, [0.0])
    agent.update()
    # The derivative of ln Φ(mean − 1), for half of the rows. The density's would be −1.
    assert_close(agent.params["actor"], [2 + stats.norm.pdf(1) / stats.norm.cdf(1) / 2])


def test_ppos_critic_learns_the_compounded_return_in_the_envs_units():
    """Every stake wins, so going all in thrice gives 1.5³ − 1. The rewards add up to 1.5."""
    env = dl.envs.Investment(p=1.0, max_steps=3)
    settings = {"gamma": 1.0, "gae_lambda": 0.5, "learning_rate": 0.02} | TINY_PPO
    agent = dl.make_agent("ppo", env, shaping=Compounding(), **settings)
    value = dl.train(agent, env, 9000).agent.value(np.arange(3))
    assert value.tolist() == pytest.approx([2.375, 1.25, 0.5], abs=0.03)

    vars(env).update(gain=-8.0)  # past the env's own check
    with pytest.raises(dl.DivergenceError, match="more than the whole stake"):
        dl.train(agent, env, 9000)


@pytest.mark.parametrize(
    ("shaping", "error", "reason"),
    [
        (Compounding, TypeError, "expected a function from a Lesson"),
        (lambda x: x.reward, TypeError, "expected a Lesson"),
        (lambda x: x.replace(reward=x.reward[1:]), ValueError, r"\(4, 1\); expected \(5, 1\)"),
        (lambda x: x.replace(advantages=x.reward), ValueError, "both or neither"),
        (lambda x: x.replace(borrowed=x), ValueError, "without advantages"),
        (SecondStream(lambda x: jnp.ones((2, 1))), ValueError, "expected the first one's"),
        (InequityAversion(), ValueError, "needs a second player"),
        (
            lambda x: SharedExperience()(x.replace(other=x.replace(same_spaces=False))),
            ValueError,
            "different spaces",
        ),
    ],
)
def test_a_bad_shaping_is_refused(shaping, error, reason):
    with pytest.raises(error, match=reason):
        jax.eval_shape(Deep.update, Deep(3, [0, 1], max_episode_length=5, shaping=shaping))


@pytest.mark.parametrize("name", ["alpha", "beta"])
def test_negative_envy_or_guilt_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} is -0.1; expected a number of at least 0"):
        InequityAversion(**{name: -0.1})
