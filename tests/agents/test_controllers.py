import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from scipy import signal

import deluca_lite as dl
from deluca_lite.agents import PID, BangBang, LinearPolicy, MLPPolicy, Predestined


def outputs(agent, measurements):
    return np.array([agent(value) for value in measurements])


def test_pid_is_the_filter_that_scipy_computes():
    kp, ki, kd, dt, tau, setpoint = 2.0, 3.0, 0.5, 0.1, 0.3, 1.5
    measured = np.random.default_rng(0).normal(size=30)
    error = setpoint - measured
    integral = signal.lfilter([dt], [1, -1], error)
    derivative = signal.lfilter([1, -1], [tau + dt, -tau], error - error[0])
    agent = PID(kp, ki, kd, setpoint=setpoint, dt=dt, derivative_filter=tau)
    expected = kp * error + ki * integral + kd * derivative
    np.testing.assert_allclose(outputs(agent, measured), expected, atol=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_integral_does_not_wind_up(sign):
    agent = PID(0, 1, 0, limits=(-1, 1))
    errors = sign * np.array([5, 5, 5, -1.0])
    np.testing.assert_array_equal(sign * outputs(agent, -errors), [1, 1, 1, 0])


def test_a_new_gain_or_setpoint_takes_effect_without_a_kick():
    agent = PID(1, 0, 10)
    assert agent(-2.0) == 2
    agent.kp = 3
    assert agent(-2.0) == 6
    agent.setpoint = 1
    assert agent(-2.0) == 9
    agent.params = {"kp": 0.5, "ki": 0, "kd": 0}
    assert agent.kp == 0.5


def test_an_ending_clears_the_integral():
    agent = PID(0, 1, 0)
    assert outputs(agent, [-1.0, -1.0]).tolist() == [1, 2]
    agent.feed(0.0, 0.0, truncated=True)
    assert agent(-1.0) == 1


@pytest.mark.parametrize("cls", [PID, BangBang])
def test_a_vector_env_needs_an_index_for_each_loop(cls):
    envs = gymnasium.make_vec("Pendulum-v1", 2)
    with pytest.warns(UserWarning, match="one env's observation may drive another's action"):
        cls.from_env(envs)
    actions = cls.from_env(envs, index=(2, 5))(np.float32([[0, 0, 1], [0, 0, -1]]))
    np.testing.assert_array_equal(np.sign(actions), [[-1], [1]])


def test_pid_runs_several_loops_and_discrete_levels():
    np.testing.assert_array_equal(PID([1, 10], index=[2, 0])([1.0, 2.0, 3.0]), [-3, -10])
    levels = PID(1, action_space=Discrete(3, start=5))
    assert outputs(levels, [2.0, 0.4, -0.6]).tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PID(limits=(1, -1)), "lower one first"),
        (lambda: PID(limits=3), r"expected \(low, high\)"),
        (lambda: PID([1, 2]), "kp has shape"),
        (lambda: PID(dt=0), "dt is 0"),
        (lambda: PID(float("nan")), "kp is nan"),
        (lambda: PID(index=4)([1.0, 2.0]), "only 2 entries"),
        (lambda: BangBang(below=7, action_space=Discrete(2)), "not in Discrete"),
        (lambda: Predestined([]), "expected a sequence"),
        (lambda: Predestined([[1, 2]], action_space=Box(-1, 1, (3,))), "row of shape"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_bangbang_switches_outside_its_hysteresis():
    agent = BangBang(20, 1, action_space=Discrete(2))
    assert outputs(agent, [19.5, 20.5, 21.5, 19.5, 18.5]).tolist() == [1, 1, 0, 0, 1]


def test_bangbang_drives_each_entry_of_a_matrix_between_its_own_bounds():
    high = np.float32([[1, 2], [3, 4]])
    agent = BangBang(index=[0, 1, 2, 3], action_space=Box(-high, high))
    assert agent(np.array([-1.0, 1.0, 1.0, -1.0])).tolist() == [[1, -2], [-3, 4]]


def test_predestined_holds_or_repeats_and_starts_again():
    assert outputs(Predestined([1, 2], repeat=True), [0] * 3).tolist() == [1, 2, 1]
    agent = Predestined([0.2, 7.0], action_space=Discrete(3))
    assert outputs(agent, [0] * 3).tolist() == [0, 2, 2]
    agent.end_episode()
    assert agent(0) == 0


def test_a_linear_policys_outputs_span_the_bounds():
    actions = Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))
    agent = LinearPolicy(Box(-np.inf, np.inf, (1,)), actions)
    agent.params |= {"weights": [[0.5, 2.0]]}
    np.testing.assert_allclose(outputs(agent, [[1.0], [-40.0]]), [[7.5, 2], [0, -80]], rtol=1e-6)


def test_policies_act_in_any_space():
    actions = Dict(a=Discrete(3, start=1), b=Box(-1, 2, (2, 2)), c=MultiDiscrete([2, 3]))
    assert actions.contains(MLPPolicy(Discrete(4), actions)(2))


@pytest.mark.parametrize("env", ["CartPole-v1", "gym:CartPole-v1"])
def test_the_shipped_pid_takes_the_envs_time_step_and_balances_the_cartpole(env):
    agent = dl.make_agent("pid", env)
    assert agent.dt == 0.02
    assert dl.evaluate(agent, env, episodes=4).mean >= 475
