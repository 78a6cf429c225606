from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from deluca_lite import rl

T, DRAWS, GAMMA, LAMBDA = 9, 40, 0.9, 0.8
NEVER = np.zeros(3, bool)
close = partial(assert_allclose, rtol=1e-5, atol=1e-5)


@pytest.fixture
def columns():
    """Rewards, values, next values, terminated and truncated, each [DRAWS, T]."""
    rng = np.random.default_rng(0)
    floats, flags = rng.normal(size=(2, DRAWS, T)), rng.random((2, DRAWS, T)) < 0.2
    return rng.uniform(-1, 1, (DRAWS, T)), *floats, *flags


def batched(function, *arguments, **settings):
    return jax.device_get(jax.jit(jax.vmap(partial(function, **settings)))(*arguments))


def forward_view(rewards, values, next_values, terminated, truncated, discounts, lambda_):
    """Each advantage as its own sum of TD errors, up to the end of its episode."""
    errors = rewards + discounts * next_values * ~terminated - values
    advantages = np.zeros_like(rewards)
    for i, start in np.ndindex(rewards.shape):
        for t in range(start, T):
            advantages[i, start] += np.prod(lambda_ * discounts[i, start:t]) * errors[i, t]
            if terminated[i, t] or truncated[i, t]:
                break
    return advantages


def test_truncated_gae_examples():
    gae = jax.jit(rl.truncated_generalized_advantage_estimation)
    close(
        gae(np.array([0, 0, 1, 0, -0.5]), np.full(5, 0.99), 0.7, np.array([1, 4, -3, -2, -1, -1])),
        [-0.67698, -5.248167, 2.484608, 0.67043, -0.49],
    )
    close(
        gae([0, 0, 0, 0, 1], [0.9, 0.9, 0.9, 0, 0.9], 0.7, [-3, -2, -1, 0, 5, -1]),
        [2.2899, 1.73, 1, 0, -4.9],
    )


def test_a_time_out_bootstraps_and_a_termination_does_not():
    gae, second = jax.jit(rl.gae), np.array([False, True, False])
    close(gae([1] * 3, [1, 2, 100], [2, 3, 4], NEVER, second, 0.9, 0.8)[0], [3.024, 1.7, -95.4])
    close(gae([1] * 3, [1, 2, 100], [2, 3, 4], second, NEVER, 0.9, 0.8)[0], [1.08, -1, -95.4])
    flags = np.array([False, True, True]), np.array([True, False, True])
    close(gae([1] * 3, [5, 5, 5], [3, np.nan, 3], *flags, 0.9, 0.8).targets, [3.7, 1, 1])


def test_gae_matches_the_forward_view(columns):
    expected = forward_view(*columns, np.full((DRAWS, T), GAMMA), LAMBDA)
    advantages, targets = batched(rl.gae, *columns, gamma=GAMMA, lambda_=LAMBDA)
    close(advantages, expected)
    close(targets, expected + columns[1])


def test_episode_returns_read_values_only_where_they_bootstrap(columns):
    rewards, values, next_values, terminated, truncated = columns
    read = truncated | (np.arange(T) == T - 1)
    discounts = np.full((DRAWS, T), GAMMA)
    close(
        batched(rl.episode_returns, rewards, next_values, terminated, truncated, gamma=GAMMA),
        forward_view(rewards, 0 * values, next_values * read, terminated, truncated, discounts, 1),
    )


def test_compounding_gae(columns):
    close(
        batched(rl.compounding_gae, *columns, gamma=GAMMA, lambda_=LAMBDA).advantages,
        forward_view(*columns, GAMMA * (1 + columns[0]), LAMBDA),
    )
    result = jax.jit(rl.compounding_gae)(
        [0.1, -0.05, 0.2], [3, 1, 2], [1, 2, 0], NEVER, NEVER, 1, 1
    )
    close(result.targets, [0.254, 0.14, 0.2])


@pytest.mark.parametrize("floor", [-np.inf, 0])
def test_other_agent_advantages(columns, floor):
    raw = forward_view(*columns, np.full((DRAWS, T), GAMMA), LAMBDA)
    scores = (raw - raw.mean(1, keepdims=True)) / raw.std(1, keepdims=True)
    settings = {"gamma": GAMMA, "lambda_": LAMBDA, "positive_only": floor == 0}
    close(batched(rl.other_agent_advantages, *columns, **settings), np.maximum(scores, floor))


@pytest.mark.parametrize("padding", [100, np.nan])
def test_padding_does_not_reach_the_other_agents_advantages(padding):
    steps = np.random.default_rng(0).normal(size=(3, 3))
    padded, never = np.c_[steps, [1, padding, 1]], np.zeros(4, bool)
    scores = rl.other_agent_advantages(*padded, never, never, 0.9, 0.8, valid=np.arange(4) < 3)
    close(scores, [*rl.other_agent_advantages(*steps, NEVER, NEVER, 0.9, 0.8), 0])


def test_nearly_equal_advantages_are_not_blown_up():
    zeros, rewards = np.zeros(3), np.array([-1e-6, 0, 1e-6])
    scores = jax.jit(rl.other_agent_advantages)(rewards, zeros, zeros, NEVER, NEVER, 0, 0)
    close(scores, [-0.01, 0, 0.01])


def test_clipped_ratio_targets():
    def targets(log_probs):
        ones, ends = np.ones(3), np.array([False, False, True])
        return rl.clipped_ratio_targets(ones, 2 * ones, 3 * ones, ends, log_probs, 0 * ones, 0.9, 2)

    log_probs = np.array([np.log(0.5), 1000, 0])
    close(jax.jit(targets)(log_probs), [2 + 0.5 * 1.7, 2 + 2 * 1.7, 1])
    close(jax.jit(jax.jacobian(targets))(log_probs), np.diag([0.85, 0, -1]))


def test_inequity_aversion_example():
    never = np.zeros(4, bool)
    welfare = jax.jit(rl.inequity_aversion)([0, 1, 0, 1], [0, 0, 0.5, 0], never, never, 0, 0.5, 0.9)
    close(welfare.rewards, [0, 0.5, -0.2, 0.32])


def test_inequity_aversion_restarts_with_episodes_and_continues_across_batches(columns):
    own, other, _, terminated, truncated = columns
    expected, traces = np.zeros_like(own), np.zeros((2, DRAWS))
    for t in range(T):
        mine, theirs = traces = 0.9 * traces + [own[:, t], other[:, t]]
        expected[:, t] = own[:, t] - np.where(mine < theirs, 2, 0.5) * abs(mine - theirs)
        traces = traces * ~(terminated | truncated)[:, t]

    def in_two_batches(*steps):
        first = rl.inequity_aversion(*[x[:4] for x in steps], 2, 0.5, 0.9)
        second = rl.inequity_aversion(*[x[4:] for x in steps], 2, 0.5, 0.9, first.gap)
        return first.rewards, second.rewards

    close(np.hstack(batched(in_two_batches, own, other, terminated, truncated)), expected)


X = np.ones(3)


@pytest.mark.parametrize(
    ("function", "arguments", "reason"),
    [
        (rl.inequity_aversion, (X, X[:2], NEVER, NEVER, 1, 1, 0.9), r"other_rewards \[2\]"),
        (rl.inequity_aversion, (X, X, NEVER, NEVER, -1, 1, 0.9), "alpha must be at least 0"),
        (rl.inequity_aversion, (X, X, NEVER, NEVER, 1, -1, 0.9), "beta must be at least 0"),
        (rl.compounding_gae, (-1.5 * X, X, X, NEVER, NEVER, 1, 1), "-1.5.*whole stake"),
        (rl.gae, (X[:2], X, X, NEVER, NEVER, 1, 1), r"rewards \[2\]"),
        (rl.gae, (X, X, X, NEVER, NEVER[:1], 1, 1), r"truncated of shape \[3\]"),
        (rl.gae, (X, X, X, NEVER, NEVER, 99, 1), "gamma must be between 0 and 1"),
        (rl.gae, (X, X, X, NEVER, NEVER, 1, np.nan), "lambda_ must be between 0 and 1"),
        (rl.truncated_generalized_advantage_estimation, (X, X, 1, X), r"values of shape \[4\]"),
        (rl.n_step_bootstrapped_returns, (X, X, X, 0), "at least 1"),
        (rl.double_q_learning, (X, -1, 1, 1, X, X), "index of the action"),
        (rl.epsilon_greedy_probs, (X, 1.5), "epsilon must be between 0 and 1"),
        (rl.epsilon_softmax_probs, (X, 0.1, 0), "temperature"),
    ],
)
def test_bad_input_is_refused(function, arguments, reason):
    with pytest.raises(ValueError, match=reason):
        function(*arguments)


SEQUENCE_FUNCTIONS = [
    lambda x: rl.lambda_returns(x, x, x),
    lambda x: rl.n_step_bootstrapped_returns(x, x, x, n=len(x) // 2),
    lambda x: rl.truncated_generalized_advantage_estimation(x[1:], x[1:], 1, x),
    lambda x: rl.importance_corrected_td_errors(x[1:], x[1:], x[1:], 1, x),
    lambda x: rl.general_off_policy_returns_from_q_and_v(x[1:], x, x, x, x[1:]),
    lambda x: rl.vtrace(x, x, x, x, x),
    lambda x: rl.episode_returns(x, x, x, x, 1),
    lambda x: rl.compounding_gae(x, x, x, x, x, 1, 1).targets,
    lambda x: rl.inequity_aversion(x, x, x, x, 1, 1, 1).rewards,
]


def count_equations(jaxpr):
    inner = [p for eqn in jaxpr.eqns for p in eqn.params.values() if hasattr(p, "eqns")]
    return len(jaxpr.eqns) + sum(map(count_equations, inner))


@pytest.mark.parametrize("function", SEQUENCE_FUNCTIONS)
def test_the_program_does_not_grow_with_the_length_or_n(function):
    short, long = (count_equations(jax.make_jaxpr(function)(np.ones(n))) for n in (8, 1000))
    assert short == long


@pytest.mark.parametrize("function", SEQUENCE_FUNCTIONS)
def test_results_have_the_default_dtype(function):
    with jax.enable_x64():
        assert jax.eval_shape(function, np.ones(8, np.int32)).dtype == np.float64
