import re

import numpy as np
import pytest
from support import assert_same, compilations, only_action, plain

import deluca_lite as dl
from deluca_lite.ope import FQE, Log

ENV = dl.envs.CliffWalkingWall()


def walker(epsilon):
    return dl.make_agent("tabular", ENV, epsilon=epsilon)


@pytest.mark.parametrize("hidden", ["auto", ()])
def test_recovers_every_return_of_the_optimal_episode(hidden):
    log = dl.ope.record(walker(0), ENV, 1000)[0]
    assert log.reward.tolist() == [-1] * 12 + [10]
    fields = (log.obs, log.action, log.reward, log.next_obs, log.terminated)
    before, fqe = plain(fields), FQE(walker(0), hidden=hidden)
    losses = fqe.fit(log)
    returns = [np.polyval(log.reward[t:][::-1], 0.99) for t in range(13)]
    np.testing.assert_allclose(fqe(log.obs)[np.arange(13), log.action], returns, atol=0.05)
    assert losses[-1] < 1e-4 < losses[0]
    assert (fqe.is_table, fqe.warnings) == (hidden == "auto", ())
    assert_same(before, fields)

    with compilations() as compiled:
        early = FQE(walker(0), hidden=hidden, min_loss_threshold=0.5, learning_rate=0.01).fit(log)
    assert early[-1] < 0.5 <= early[:-1].min()
    assert not [name for name in compiled if "fit" in name]


@pytest.mark.parametrize(("logged", "target"), [(0.2, 0.2), (0.5, 0.2), (0.8, 0.2), (0.8, 0.5)])
def test_dm_and_dr_are_near_the_exact_value(logged, target):
    results = dl.ope.estimate_all(dl.ope.record(walker(logged), ENV, 1000), walker(target))
    exact = dl.ope.solve(ENV, walker(target)).value
    assert [results[m].v_target for m in ("dm", "dr")] == pytest.approx([exact] * 2, rel=0.05)


def test_a_table_averages_over_chance():
    env = dl.envs.FrozenLake(desc=["SF", "HG"], reward_schedule=(1, -1, 0.1))
    target = dl.agents.Tabular(np.tile([0.1, 0.2, 0.7, 0], (4, 1)))
    fqe = FQE(target, 0.9, epsilon_greedy=0.3, polyak_coef=0.5)
    fqe.fit(dl.rollout(dl.make_agent("random", env), env, 20_000, num_envs=4))
    np.testing.assert_allclose(fqe(np.arange(4)), dl.ope.solve(env, target, 0.9, 0.3).q, atol=0.03)


def test_dms_standard_error_is_that_of_refitting_the_table():
    rng = np.random.default_rng(0)
    lengths = rng.geometric(0.25, 400)
    ends = np.isin(np.arange(1, lengths.sum() + 1), lengths.cumsum())
    zeros = np.zeros(len(ends), int)
    log = Log(zeros, zeros, rng.normal(1, 2, len(ends)), terminated=ends)
    result = dl.ope.estimate(log, only_action, "dm", 0.9)
    # With one state, the table holds the mean reward / (1 − γ · the share of steps that go on).
    draws = rng.integers(400, size=(4000, 400))
    steps, rewards = lengths[draws].sum(axis=1), log.returns()[draws].sum(axis=1)
    refits = rewards / (steps - 0.9 * (steps - 400))
    assert result.v_target_se == pytest.approx(refits.std(), rel=0.1)


@pytest.mark.parametrize("kind", [int, float], ids=["table", "network"])
def test_the_next_action_is_taken_at_the_next_state(kind):
    obs, ends = np.array([0, 1, 0, 1], kind), [0, 1, 0, 1]
    log = Log(obs, [0, 0, 0, 1], [0, 0, 0, 1], terminated=ends)
    fqe = FQE(lambda obs: np.eye(2)[obs.astype(int)], 0.9)
    fqe.fit(log)
    assert fqe.is_table == (kind is int)
    assert fqe(obs)[0, 0] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("terminated", "value"), [(False, 3.7), (True, 1.0)])
def test_a_time_out_bootstraps_and_a_termination_does_not(terminated, value):
    log = Log([0, 1], [0, 0], [1, 3], [1, 2], [terminated, True], [True, False])
    fqe = FQE(only_action, 0.9)
    fqe.fit(log)
    assert fqe([0])[0, 0] == pytest.approx(value)
    warnings = dl.ope.estimate_all(log, only_action, 0.9, q=fqe)["dm"].warnings
    assert any("cut off" in text for text in warnings) != terminated


def test_a_huge_penalty_that_the_target_avoids_does_not_end_the_fit():
    fqe = FQE(lambda obs: np.tile([1.0, 0.0], (len(obs), 1)))
    fqe.fit(Log([0, 0], [0, 1], [1, -1e7], [0, 0], [False, True]))
    np.testing.assert_allclose(fqe([0]), [[100, -1e7]], rtol=1e-4)


def test_dm_says_when_only_the_target_would_meet_the_time_limit():
    lake = dl.envs.FrozenLake()
    best = np.eye(4)[dl.ope.solve(lake).q.argmax(axis=1)]
    log = dl.ope.record(dl.agents.Tabular(best, epsilon=0.2), lake, 1000)
    assert 0 < log.truncated.sum() < 0.02 * len(log)
    target = dl.agents.Tabular(best)
    within, whole = (dl.ope.solve(lake, target, 1.0, horizon=n).value for n in (100, None))
    (text,) = dl.ope.estimate_all(log, target, 1.0)["dm"].warnings
    assert int(re.search(r"(\d+)% of DM", text)[1]) / 100 == pytest.approx(
        1 - within / whole, abs=0.04
    )
    assert not dl.ope.estimate_all(log, target, 0.9)["dm"].warnings


def test_dm_says_when_q_is_of_another_policy():
    log, agent = dl.ope.record(walker(0.5), ENV, 1000), walker(0.5)
    fqe = FQE(agent)
    fqe.fit(log)
    assert not dl.ope.estimate_all(log, walker(0.5), q=fqe)["dm"].warnings
    agent.epsilon = 0.4
    results = dl.ope.estimate_all(log, agent, q=fqe)
    assert ["acts otherwise" in str(results[m].warnings) for m in ("dm", "dr")] == [True, False]


def test_by_row_the_fitted_value_is_the_reward():
    log = Log([0] * 40, [0] * 40, [2.0] * 40, [0] * 40)
    assert dl.ope.estimate(log, only_action, "dm", split_by_episode=False).v_target == 2


def test_failures_are_said():
    log, fqe = Log([0], [0], [1.0], [0]), FQE(only_action, n_iters=3)
    with pytest.raises(RuntimeError, match="Call fit"):
        fqe([0])
    assert len(fqe.fit(log)) == 3
    assert "too few" in fqe.warnings[0]
    with pytest.raises(ValueError, match=r"fitted with gamma=0\.99"):
        dl.ope.estimate(log, only_action, "dm", 0.9, q=fqe)
    with pytest.raises(ValueError, match="fitted with epsilon_greedy=0"):
        dl.ope.estimate(log, only_action, "dm", epsilon_greedy=0.1, q=fqe)
    with pytest.raises(dl.DivergenceError, match="NaN or infinite"):
        fqe.fit(Log([0], [0], [1e300], [0]))
    with pytest.raises(ValueError, match="needs next observations"):
        fqe.fit(Log([0], [0], [1.0]))
    with pytest.raises(ValueError, match="polyak_coef"):
        FQE(only_action, polyak_coef=0)
    with pytest.raises(ValueError, match=r"n_iters is 1000000000000; expected less"):
        FQE(only_action, n_iters=10**12)


def test_a_target_that_outlives_the_logged_policy_is_not_overrated():
    """Each step pays 1. Action 0 ends the episode, and action 1 does so once in 500 times."""
    steps = 4000
    action, obs = np.arange(steps) % 2, np.random.default_rng(0).normal(size=(steps, 1))
    ends = (action == 0) | (np.arange(steps) % 1000 == 1)
    fqe = FQE(lambda obs: np.tile([0.0, 1.0], (len(obs), 1)), hidden=(32,))
    fqe.fit(Log(obs, action, np.ones(steps), obs[::-1], ends))
    assert fqe(obs)[:, 1].mean() == pytest.approx(1 / (1 - 0.99 * 0.998), rel=0.05)
    assert not fqe.warnings


@pytest.mark.parametrize("hidden", ["auto", ()])
def test_a_threshold_that_ends_the_fit_too_soon_warns(hidden):
    fqe = FQE(walker(0), hidden=hidden, min_loss_threshold=1e-6)
    log = dl.ope.record(walker(0), ENV, 1000)[0]
    log.reward[:] = 5e-4
    assert len(fqe.fit(log)) == 1
    assert "not settled" in fqe.warnings[0]
