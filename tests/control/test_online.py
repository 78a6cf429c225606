"""GPC, BPC and DRC against the best filter in hindsight, LQR and LQG."""

import numpy as np
import pytest

import deluca_lite as dl
from deluca_lite.agents import DRC, GPC
from deluca_lite.control import best_in_hindsight, regret
from deluca_lite.envs import DoubleIntegrator, Oscillator

TIMES = np.arange(2000)[:, None] * np.ones(2)
# Each disturbance, with the late cost of LQR and of the best filter, computed independently.
ROWS = {
    "slow": (np.sin(0.1 * TIMES), 14.98, 0.994),
    "fast": (np.sin(TIMES), 7.57, 0.529),
    "constant": (0 * TIMES + 1, 30.26, 2.0),
    "white": (np.random.default_rng(0).normal(size=TIMES.shape), 7.97, 7.95),
}
SLOW = ROWS["slow"][0]


def costs(agent, env, runs=1):
    return -np.asarray(dl.rollout(agent, env, 2000, runs).reward, np.float64)


def late_cost(name, env, runs=1):
    return costs(dl.make_agent(name, env), env, runs)[1500:].mean()


@pytest.mark.parametrize("row", ROWS)
def test_gpc_comes_within_a_tenth_of_hindsight_at_any_scale(row):
    w, lqr, best = ROWS[row]
    env = DoubleIntegrator(disturbance=w)
    assert late_cost("lqr", env) == pytest.approx(lqr, abs=0.01)
    assert best_in_hindsight(env.A, env.B, w).costs[1500:].mean() == pytest.approx(best, abs=0.01)
    for scale in (0.01, 1, 100):
        assert late_cost("gpc", env.replace(disturbance=scale * w)) < 1.1 * best * scale**2


@pytest.mark.parametrize("scale", [0.01, 1, 100])
@pytest.mark.parametrize("row", ["slow", "fast"])
def test_bpc_and_drc_end_far_below_lqr_and_lqg_on_sinusoids(row, scale):
    w, lqr, _ = ROWS[row]
    assert late_cost("bpc", DoubleIntegrator(disturbance=scale * w), 16) < 0.5 * lqr * scale**2
    env = Oscillator(disturbance=scale * w, measurement_noise=0.1 * scale)
    assert late_cost("drc", env) < 0.5 * min(late_cost("lqg", env), 0.72 * scale**2)


def test_the_hindsight_filter_has_its_costs_when_run_and_no_neighbour_is_better():
    env = DoubleIntegrator(disturbance=SLOW + 0.3 * ROWS["white"][0], x0=[3, -1], R=2)
    best = best_in_hindsight(env.A, env.B, env.disturbance, R=2, x0=env.x0)
    agent = dl.make_agent("gpc", env)
    agent.M = best.M
    agent.learning_rate = 0
    np.testing.assert_allclose(costs(agent, env)[:, 0], best.costs, rtol=1e-3, atol=1e-4)
    assert np.abs(regret(env, dl.rollout(agent, env, 2000))).max() < 0.01
    for nudge in np.random.default_rng(0).normal(0, 0.02, (5, *best.M.shape)):
        agent.M = best.M + nudge
        assert costs(agent, env).sum() > best.costs.sum()


def test_regret_flattens_for_gpc_and_grows_for_lqr(tmp_path):
    env = DoubleIntegrator(disturbance=SLOW)
    gpc, lqr = (regret(env, dl.rollout(dl.make_agent(n, env), env, 2000)) for n in ("gpc", "lqr"))
    assert lqr[-1, 0] == pytest.approx(2 * lqr[999, 0], rel=0.05)
    assert 0 < gpc[-1, 0] < 1.2 * gpc[999, 0]
    ax = dl.report.plot_regret({"$GPC": gpc, "both": np.hstack([gpc, lqr])}, tmp_path / "r.png")
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), (gpc + lqr)[:, 0] / 2)
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="regret of 'GPC'"):
        dl.report.plot_regret({"GPC": gpc * np.nan})


def test_regret_refuses_steps_that_do_not_give_the_disturbances():
    env = DoubleIntegrator(disturbance=SLOW)
    steps = dl.rollout(dl.make_agent("lqr", env), env, 2000)
    with pytest.raises(ValueError, match="exact state"):
        regret(env.replace(measurement_noise=0.1), steps)
    with pytest.raises(ValueError, match="several episodes"):
        regret(env, steps._replace(truncated=~steps.truncated))


def test_without_a_disturbance_gpc_is_lqr():
    env = DoubleIntegrator(disturbance=0 * SLOW, x0=[5, 1])
    gpc, lqr = (costs(dl.make_agent(name, env), env) for name in ("gpc", "lqr"))
    np.testing.assert_allclose(gpc, lqr, rtol=1e-4, atol=1e-6)


def test_gpc_adapts_in_a_script_loop_and_keeps_its_filter_within_the_radius():
    env = DoubleIntegrator(disturbance=SLOW)

    def last_costs(agent):
        obs, _ = env.reset()
        paid = []
        for _ in range(300):
            obs, reward, *_ = env.step(agent(obs))
            agent.feed(reward)
            paid.append(-reward)
        return np.mean(paid[-63:])

    assert last_costs(GPC(env.A, env.B)) < 2
    assert last_costs(GPC(env.A, env.B, radius=1e-3)) == pytest.approx(15, rel=0.05)


def test_drc_refuses_what_it_cannot_control():
    with pytest.raises(ValueError, match=r"stable system, but A has an eigenvalue of size 1\.1"):
        DRC(1.1, 1)
    with pytest.raises(ValueError, match="no cost on what C shows"):
        DRC(np.eye(2) / 2, [1, 1], [1, 0], np.diag([0, 1]))


@pytest.mark.parametrize("cls", [GPC, DRC])
def test_a_new_matrix_clears_a_filter_that_was_tuned_for_the_old(cls):
    agent = cls(0.9, 1.0)
    agent.params = agent.params | {"M": agent.M + 0.5}
    agent.R = [[4.0]]
    assert not agent.M.any()


def test_the_best_cost_in_hindsight_does_not_depend_on_the_units():
    def best(state, control):
        w = np.sin(TIMES[:200] * [0.1, 0.37]) * [state, 1]
        B, Q, R = (np.diag([size, 1]) for size in (state * control, state**-2.0, control**2))
        return best_in_hindsight(0.9 * np.eye(2), B, w, Q, R).costs.sum()

    assert [best(1e6, 1), best(1, 1e-6)] == pytest.approx([best(1, 1)] * 2, rel=1e-3)
