"""The linear controllers and the planners, in closed loop."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from gymnasium.spaces import Box
from support import THERMOSTAT

import deluca_lite as dl
from deluca_lite.agents import ILQR, LQG, LQR
from deluca_lite.control import solve_ilqr, solve_lqr
from deluca_lite.envs import LDS, CartPole, Mania, Oscillator, Pendulum, PlanarQuadrotor

A, B = np.array([[1.5, 1.0], [0.0, 1.0]]), np.array([[0.0, 0.5], [1.0, 0.2]])


def test_lqr_reaches_the_optimal_cost_on_the_mania_system():
    env = Mania()
    assert np.trace(solve_lqr(env.A, env.B, env.Q, env.R).P) == pytest.approx(0.137287, abs=1e-6)
    mean = dl.evaluate(dl.make_agent("lqr", env), env, episodes=400).mean
    assert -mean / 5000 == pytest.approx(0.137287, rel=0.02)


def test_lqr_balances_cartpole_with_a_wrong_model_and_in_gymnasium():
    agent = dl.make_agent("lqr", CartPole())
    assert dl.evaluate(agent, CartPole()).mean == 500
    assert dl.evaluate(agent, CartPole(masscart=1.5, length=0.7)).mean == 500
    assert dl.evaluate(agent, "gym:CartPole-v1", episodes=1).mean == 500
    assert [agent([0, 0, angle, 0]) for angle in (-1e-9, 1e-9, 1e9)] == [0, 1, 1]


def test_lqg_has_the_cost_that_theory_gives():
    env = Oscillator(disturbance="gaussian", measurement_noise=2.0)
    A, B, C, Q, R = env.A, env.B, env.C, env.Q, env.R
    P = scipy.linalg.solve_discrete_are(A, B, Q, R)
    before = scipy.linalg.solve_discrete_are(A.T, C.T, np.eye(2), 4)
    after = before - before @ C.T @ C @ before / (C @ before @ C.T + 4)
    optimum = np.trace(P) + np.trace((A.T @ P @ A + Q - P) @ after)
    mean = dl.evaluate(dl.make_agent("lqg", env), env).mean
    assert -mean / env.max_steps == pytest.approx(optimum, rel=0.02)


def test_lqg_forgets_its_estimate_between_episodes():
    agent = LQG(A, B, [[1, 0]])
    first = agent([1.0])
    agent.feed(0.0, [1.0])
    assert not np.allclose(agent([1.0]), first)
    agent.feed(0.0, [1.0], truncated=True)
    np.testing.assert_array_equal(agent([1.0]), first)


def test_an_agent_keeps_its_own_model_and_never_sees_the_disturbance(tmp_path):
    env = LDS(A, B, disturbance=lambda t, key: jnp.sin(t))
    agent = dl.make_agent("lqr", env)
    env.A = 2 * A
    np.testing.assert_array_equal(agent.model.A, A)
    assert agent.model.disturbance is None
    agent.save(tmp_path / "lqr.safetensors")
    np.testing.assert_array_equal(dl.load(tmp_path / "lqr.safetensors").K, agent.K)


@pytest.mark.parametrize("duplicate", [copy.copy, dl.agents.Agent.frozen])
def test_a_copy_of_an_agent_does_not_share_its_model(duplicate):
    agent = dl.make_agent("lqr", Pendulum(g=9.0))
    kept = duplicate(agent)
    agent.model.g = 1.0
    assert kept.model.g == 9.0


@pytest.mark.parametrize(
    ("name", "env", "cause"),
    [
        ("lqr", "gym:CartPole-v1", "a Gymnasium env has none"),
        ("mppi", THERMOSTAT, r"does not define action_levels\(\)"),
        ("hinf", "Acrobot-v1", r"no equilibrium\(\)"),
        ("ilqr", "Oscillator-v0", "needs the whole state"),
        ("drc", "CartPole-v1", "needs a stable system"),
    ],
)
def test_an_env_without_the_needed_model_is_refused(name, env, cause):
    with pytest.raises(dl.MismatchError, match=cause):
        dl.make_agent(name, env)


def test_matrices_must_fit_the_model():
    with pytest.raises(ValueError, match="2 measured values and 2 inputs, but the env has 4 and 1"):
        LQR(A, B, model=CartPole())


def test_one_iteration_of_ilqr_is_lqr_on_a_linear_system():
    K, P = solve_lqr(A, B)
    plan = solve_ilqr(
        lambda x, u: A @ x + B @ u,
        lambda x, u: x @ x + u @ u,
        [1.0, -2.0],
        np.zeros((5, 2)),
        final_cost=lambda x: x @ P @ x,
        iterations=1,
    )
    np.testing.assert_allclose(plan.controls, -np.array(plan.states[:-1]) @ K.T, atol=1e-3)
    assert plan.cost == pytest.approx([1, -2] @ P @ [1, -2], rel=1e-5)


def test_ilqr_within_limits_agrees_with_scipy():
    def total(controls):
        x, cost = np.array([1.0, -0.2]), 0
        for u in controls.reshape(6, 2):
            x, cost = A @ x + B @ u, cost + x @ x + u @ u
        return cost

    best = scipy.optimize.minimize(total, np.zeros(12), bounds=[(-0.6, 0.3)] * 12, tol=1e-12)
    step, cost = (lambda x, u: A @ x + B @ u), (lambda x, u: x @ x + u @ u)
    plan = solve_ilqr(step, cost, [1.0, -0.2], np.zeros((6, 2)), limits=(-0.6, 0.3))
    assert (best.x == -0.6).any()
    np.testing.assert_allclose(plan.controls.ravel(), best.x, atol=2e-3)


def test_ilqr_does_not_climb_to_a_maximum():
    plan = solve_ilqr(lambda x, u: x, lambda x, u: (u[0] ** 2 - 1) ** 2, [0.0], [[0.1]])
    assert plan.controls.item() == pytest.approx(1, abs=1e-3)


def test_receding_ilqr_is_lqr_on_an_unstable_system_in_noise():
    env = LDS(A, B[:, :1], disturbance="gaussian")
    steps = dl.rollout(ILQR(env), env, length=20)
    expected = -np.array(steps.obs) @ LQR(env.A, env.B).K.T
    np.testing.assert_allclose(steps.action, expected, atol=1e-2)


def test_ilqr_plans_a_flight_to_hover_in_wind_that_beats_lqr():
    env = PlanarQuadrotor()
    obs, _ = env.reset()
    plan = ILQR(env).plan(obs, horizon=100)
    assert 0 <= plan.controls.min() <= plan.controls.max() <= 1
    np.testing.assert_allclose(plan.states[-1], [0, 0, np.arctan(0.2 / 0.981), 0, 0, 0], atol=0.02)
    lqr, cost = dl.make_agent("lqr", env), 0
    for _ in range(100):
        obs, reward, *_ = env.step(lqr(obs))
        cost -= reward
    assert plan.cost < 0.97 * cost
    env.reset()
    np.testing.assert_allclose(env.step(plan.controls[0])[0], plan.states[1], atol=1e-5)


def test_mppi_swings_the_pendulum_up_from_the_bottom():
    env = Pendulum()
    agent = dl.make_agent("mppi", env)
    obs = np.array([-1.0, 0.0, 0.0])
    env.state = [np.pi, 0.0]
    for _ in range(100):
        obs, *_ = env.step(agent(obs))
    np.testing.assert_allclose(obs, [1, 0, 0], atol=0.05)


@pytest.mark.parametrize("inputs", [2, 4, 6])
def test_ilqr_solves_bounded_least_squares_as_scipy_does(inputs):
    random = np.random.default_rng(0)
    mixes = random.integers(-3, 4, (300, inputs, inputs)).astype(float)
    mixes = np.concatenate([mixes, np.broadcast_to(0.3 * np.eye(inputs), mixes.shape)], axis=1)
    aims = np.pad(random.integers(-6, 7, (300, inputs)).astype(float), [(0, 0), (0, inputs)])

    def least_cost(problem):
        def cost(x, u):
            return ((problem[0] @ u - problem[1]) ** 2).sum()

        return solve_ilqr(lambda x, u: x, cost, [0.0], np.zeros((1, inputs)), limits=(-1, 1)).cost

    problems = zip(mixes, aims, strict=True)
    best = [2 * scipy.optimize.lsq_linear(*p, (-1, 1), method="bvls").cost for p in problems]
    np.testing.assert_allclose(jax.lax.map(least_cost, (mixes, aims)), best, 1e-3, 1e-3)


def test_a_tuned_gain_is_solved_again_only_if_the_new_setting_bears_on_it():
    agent, other = (dl.agents.LQG(0.9, 1.0, V=V) for V in (1.0, 5.0))
    agent.params = {"K": [[0.25]], "L": [[0.5]]}
    agent.V = 5.0
    assert agent.K == 0.25
    assert agent.L == other.L != 0.5


def test_lqg_takes_a_small_variance_as_stated():
    gain = 1e-4
    env = LDS(A, B, C=[gain, 0], disturbance="gaussian", measurement_noise=0.1 * gain)
    C, V = env.C, (0.1 * gain) ** 2
    P = scipy.linalg.solve_discrete_are(A.T, C.T, np.eye(2), V)
    np.testing.assert_allclose(dl.make_agent("lqg", env).L, P @ C.T / (C @ P @ C.T + V), 1e-4)


class Heater(dl.envs.Env):
    """At rest it is switched off. Its actions are free unless they have a price."""

    price: float = 1.0
    observation_space, action_space = Box(-9, 9, (1,)), Box(0, 1, (1,))

    def init(self, key):
        return -jnp.ones(1)

    def dynamics(self, state, action, key):
        return 0.9 * state + jnp.clip(action, 0, 1)

    def reward(self, state, action, next_state):
        return -(state @ state + self.price * action @ action)

    def equilibrium(self):
        return jnp.zeros(1), jnp.zeros(1)


def test_a_control_at_its_bound_keeps_its_whole_effect():
    assert dl.make_agent("lqr", Heater()).B.item() == 1


def test_free_actions_leave_a_planner_its_cost_to_go():
    assert ILQR(Heater(price=0.0)).P.item() == pytest.approx(1, rel=1e-4)  # one step's cost


def test_a_model_that_lacks_a_hidden_gain_says_so():
    class Worn(Heater):
        def init(self, key):
            return -jnp.ones(1), jnp.ones(1)

        def get_physical(self, state):
            return state[0]

        def set_physical(self, state, physical):
            return physical, state[1]

        def observe(self, state):
            return state[0]

        def dynamics(self, state, action, key):
            return 0.9 * state[0] + state[1] * action, state[1]

        def reward(self, state, action, next_state):
            return super().reward(state[0], action, None)

    with pytest.warns(UserWarning, match="control has no effect"):
        dl.make_agent("lqg", Worn())


def test_swapped_limits_are_refused():
    with pytest.raises(ValueError, match="least control first"):
        solve_ilqr(lambda x, u: x + u, lambda x, u: x @ x, [1.0], [[0.0]], limits=(1, -1))
