"""Users' own Gymnasium envs in the drivers, in this process and in others."""

import contextlib
import os
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv
from support import assert_same

import deluca_lite as dl
from deluca_lite.agents import Deep
from deluca_lite.run import subprocesses, workers


class Valve(gymnasium.Env):
    """Has bounds that float32 rounds outwards, and fails at one of its steps."""

    observation_space, action_space = Box(-9, 9, (1,)), Box(-0.3, 0.3, (1,), np.float64)

    def __init__(self, fails_at=None):
        self.steps, self.fails_at = 0, fails_at

    def reset(self, *, seed=None, options=None):
        return np.full(1, -5, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == self.fails_at:
            raise OSError("the sensor is gone")
        assert self.action_space.contains(action)
        return np.zeros(1, np.float32), action[0], True, False, {}


@pytest.mark.parametrize("name", ["pid", "bangbang"])
def test_an_action_at_a_float64_bound_lies_in_the_space(name):
    agent = dl.make_agent(name, Valve())
    assert [agent([side], explore=False).item() for side in (-5, 5)] == [0.3, -0.3]
    for env in (Valve(), SyncVectorEnv([Valve] * 2)):
        assert dl.evaluate(agent, env, episodes=2).mean == pytest.approx(0.3)


def test_a_fault_in_the_env_leaves_a_checkpoint_of_the_work_before_it(tmp_path):
    agent = dl.make_agent("ars", Valve(), population=4)
    file = {"checkpoint": tmp_path / "run", "checkpoint_seconds": np.inf, "resume": True}
    with pytest.raises(OSError, match="sensor"):
        dl.train(agent, Valve(fails_at=90), 100, **file)
    assert len(dl.train(agent, env := Valve(), 100, **file).returns) == 100
    assert 10 < env.steps < 20


SELF_EDITING = """
import pathlib, gymnasium

class Plant(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, unused=0):
        pass

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        file = pathlib.Path(__file__)
        file.write_text(file.read_text().replace(str(11 * 7), "100"))
        return 0, 77, True, False, {}
"""


def test_an_edit_does_not_reach_a_comparison_or_a_sweep_under_way(tmp_path):
    name, budget = f"{tmp_path}/plant.py:Plant", {"steps": 1, "seeds": 2, "episodes": 1}
    for drive in (
        lambda: dl.compare(["zero"], name, **budget),
        lambda: dl.sweep("zero", name, {"env.unused": [1, 2]}, **budget),
    ):
        (tmp_path / "plant.py").write_text(SELF_EDITING)
        assert np.all(np.array(list(drive().scores.values())) == 77)
        assert dl.evaluate(dl.make_agent("zero", name), name, 1).mean == 100


def test_slow_envs_get_processes_and_take_the_same_steps(monkeypatch):
    def steps():
        return dl.rollout(Deep(4, [0, 1]), "gym:CartPole-v1", length=500, num_envs=2)

    started, start = [], workers.start
    monkeypatch.setattr(workers, "start", lambda *a: started.append(a) or start(*a))
    monkeypatch.setattr(subprocesses, "available_cores", lambda: 2)
    in_process = steps()
    assert not started
    monkeypatch.setattr(subprocesses, "_SLOW_STEP_SECONDS", 0)
    monkeypatch.setattr(subprocesses, "_START_SECONDS", 0)
    assert_same(in_process, steps())
    assert [copies for _, copies in started] == [1, 2]


PARTICULAR_ENV = """
import multiprocessing, os, subprocess, gymnasium, numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

class Particular(gymnasium.Env):
    observation_space, count = Box(0, 50, (1,)), None
    bonus = 0.0
    action_space = Dict(valve=Discrete(2), rest=Tuple([Box(0, 1, ()), MultiDiscrete([2, 3])]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = np.zeros(1, np.float32) if self.count is None else self.count
        self.count[:] = 0
        return self.count, {"unpicklable": lambda: 0}

    def step(self, action):
        assert list(map(type, [action["valve"], *action["rest"]])) == [int, np.ndarray, np.ndarray]
        self.count += 1
        in_process = multiprocessing.parent_process() is not None
        reward = (self.count > 10) * in_process + self.bonus
        if reward and "FAULT_IN_A_PROCESS" in os.environ:
            raise subprocess.CalledProcessError(1, "solver")
        return self.count, reward, self.count == 50, False, {"unpicklable": lambda: 0}

gymnasium.register("Particular-v0", "particular:Particular", disable_env_checker=True)
"""


def test_an_env_gets_and_may_give_the_same_in_a_process_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "particular.py").write_text(PARTICULAR_ENV)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    monkeypatch.setattr(subprocesses, "available_cores", lambda: 2)
    monkeypatch.setattr(subprocesses, "_SLOW_STEP_SECONDS", 0)
    monkeypatch.setattr(subprocesses, "_START_SECONDS", 0)
    name = "gym:particular:Particular-v0"
    agent = dl.make_agent("random", dl.make_env(name))
    for num_envs in (1, 2):
        steps = jax.device_get(dl.rollout(agent, name, length=500, num_envs=num_envs))
        assert np.all(steps.reward == (num_envs == 2) * (steps.next_obs[..., 0] > 10))
        assert np.all(steps.terminated.sum(axis=0) == 10)
        np.testing.assert_array_equal(steps.next_obs, steps.obs + 1)

    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["particular"].Particular, "bonus", 5.0)
        with pytest.warns(UserWarning, match="acts otherwise in a new process"):
            assert np.all(dl.rollout(agent, name, length=500, num_envs=2).reward == 5)

    monkeypatch.setenv("FAULT_IN_A_PROCESS", "1")
    quoted = pytest.raises(RuntimeError, match="raised CalledProcessError")
    with pytest.warns(UserWarning, match="ERROR"), quoted:  # Gymnasium warns with the traceback
        dl.rollout(agent, name, length=500, num_envs=2)
    os.utime(tmp_path / "particular.py", (0, 0))  # as an edit would
    assert not dl.rollout(agent, name, length=500, num_envs=2).reward.any()


def test_an_async_env_is_described_without_asking_its_workers():
    def make():
        env = gymnasium.wrappers.TimeLimit(gymnasium.make("Pendulum-v1"), 77)
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward / 10)

    envs = gymnasium.vector.AsyncVectorEnv([make], shared_memory=False, context="spawn")
    with contextlib.closing(envs):
        assert dl.make_agent("predestined", envs).actions.shape == (77, 1)
        pid = dl.make_agent("pid", envs)
        assert pid.dt == 0.05
        with pytest.raises(ValueError, match="SameStep"):
            dl.evaluate(pid, envs)


def test_last_observations_are_found_in_a_list_of_infos():
    def steps(wrap):
        envs = SyncVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 3, autoreset_mode="SameStep")
        return dl.rollout(dl.make_agent("random", "CartPole-v1"), wrap(envs), length=60)

    listed = steps(gymnasium.wrappers.vector.DictInfoToList)
    assert_same(listed, steps(lambda envs: envs))
    last = np.abs(np.asarray(listed.next_obs)[np.asarray(listed.terminated)])
    assert len(last) >= 3
    assert np.all((last[:, 0] > 2.4) | (last[:, 2] > np.radians(12)))


def test_the_spec_of_one_of_our_envs_can_be_saved():
    spec = gymnasium.make("deluca_lite/CartPole-v1", masscart=2.0).spec
    assert gymnasium.make(type(spec).from_json(spec.to_json())).unwrapped.env.masscart == 2


def test_constants_set_on_our_env_act_as_on_gymnasiums():
    def speed(env):
        env.reset(seed=0)
        env.unwrapped.g, env.unwrapped.max_torque = 2.0, 5.0
        env.unwrapped.state = np.array([1.0, 0.0])
        return env.step(np.full(1, 4, np.float32))[0][2]

    ours = gymnasium.make("deluca_lite/Pendulum-v1")
    assert speed(ours) == pytest.approx(speed(gymnasium.make("Pendulum-v1")))
    assert (ours.unwrapped.g, ours.action_space.high) == (2, 5)


def test_a_time_limit_that_our_env_would_not_reach_is_pointed_out():
    with pytest.warns(UserWarning, match="max_steps=400"):
        dl.make_agent("zero", gymnasium.make("deluca_lite/Pendulum-v1", max_episode_steps=400))
