"""Which agent stands at each point of a grid."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from support import assert_same

import deluca_lite as dl
from deluca_lite.agents import PID, Agent, Pair, ZeroOrder
from deluca_lite.core.trajectory import Decision
from deluca_lite.run.sweep import _contenders

pytestmark = pytest.mark.xdist_group("compare")
CARTPOLE = dl.make_env("CartPole-v1", max_steps=50)
PENDULUM = dl.make_env("Pendulum-v1", max_steps=20)
SHORT = {"steps": 1, "seeds": 1, "episodes": 5}


class Weighing(Agent):
    weights: jax.Array
    margin: float = 0.0

    def init(self, key):
        return jnp.zeros(4)

    def act(self, params, memory, obs, noise, explore):
        return Decision((self.weights @ obs + params @ obs > self.margin).astype(int))


class Scaling(Agent):
    share: float = 1.0
    bend: Any = jnp.sin
    param_names = ("gain",)

    def setup(self):
        self.gain, self.offset = self.share, 0.0

    def act(self, params, memory, obs, noise, explore):
        return Decision(params["gain"] * self.bend(obs[2:]) + self.offset)


def agents_at(agent, env, grid):
    return [agent for agent, _ in _contenders(agent, env, grid)[0].values()]


def test_a_tuned_controller_keeps_its_params():
    tuned = Weighing(np.zeros(4))
    tuned.params = [0, 0, 1, 0.5]
    scores = dl.sweep(tuned, CARTPOLE, {"margin": [0.0, 9.0]}, **SHORT).score_grid
    assert scores[0] == 50
    assert scores[1] < 15


def test_a_setting_that_gives_new_params_is_refused_only_if_they_were_tuned():
    lqr = dl.make_agent("lqr", CARTPOLE)
    (costly,) = agents_at(lqr, CARTPOLE, {"R": [30.0]})
    assert_same(costly.K, dl.make_agent("lqr", CARTPOLE, R=30.0).K)
    lqr.params = {"K": 2 * lqr.K}
    with pytest.raises(ValueError, match=r"another R.*params.*agent\.replace\(\)"):
        agents_at(lqr, CARTPOLE, {"R": [30.0]})


def test_one_gain_can_be_swept_while_another_keeps_its_tuning():
    class Both(Scaling):
        kp: float = 1.0
        param_names = ("gain", "kp")

    tuned = Both()
    tuned.params = {"gain": 4.0, "kp": 2.0}
    (changed,) = agents_at(tuned, PENDULUM, {"kp": [3.0]})
    assert (changed.gain, changed.kp) == (4, 3)


def test_params_that_differ_each_time_do_not_count_as_tuned():
    draws = np.random.default_rng(0)

    class Unseeded(Agent):
        scale: float = 1.0
        param_names = ("gain",)

        def setup(self):
            self.gain = self.scale * draws.uniform(1, 2)

        def act(self, params, memory, obs, noise, explore):
            return Decision((params["gain"] * obs[2] > 0).astype(int))

    (changed,) = agents_at(Unseeded(), CARTPOLE, {"scale": [10.0]})
    assert changed.gain >= 10


def test_arrays_in_a_grid_stay_arrays():
    grid = {"weights": np.array([[0, 0, 1, 0.5], [0, 0, 0, 0]])}
    result = dl.sweep(Weighing(np.zeros(4)), CARTPOLE, grid, **SHORT)
    assert result.scores["weights=[0.0, 0.0, 1.0, 0.5]"] == 50
    assert result.score_grid[1] < 15


def test_a_search_starts_from_the_controller_that_it_was_given():
    search = ZeroOrder(PID.from_env(PENDULUM, kp=3.0))
    search.params = {"kp": 7.0, "ki": 0.0, "kd": 0.0}
    (wider,) = agents_at(search, PENDULUM, {"sigma": [0.7]})
    assert (wider.agent.kp, wider.sigma) == (3.0, 0.7)


def test_the_grid_reaches_the_controller_inside_a_search():
    search = ZeroOrder(PID.from_env(PENDULUM, kd=0.25))
    (changed,) = agents_at(search, PENDULUM, {"agent.kp": [2.0], "sigma": [0.7]})
    assert (changed.agent.kp, changed.agent.kd, changed.sigma) == (2.0, 0.25, 0.7)
    with pytest.raises(ValueError, match="Did you mean 'kp'"):
        agents_at(search, PENDULUM, {"agent.kpp": [2.0]})


@pytest.mark.parametrize("env", [PENDULUM, "gym:deluca_lite/Pendulum-v1"])
def test_an_agent_gets_each_points_action_bounds(env):
    options = SHORT | {"episodes": 1}
    short = {"env.max_steps": [20], "env.max_torque": [2.0, 10.0]}
    swept = dl.sweep("random", env, short, **options).score_grid.ravel()
    strong = dl.make_env(env if isinstance(env, str) else "Pendulum", max_steps=20, max_torque=10.0)
    assert swept[0] != swept[1] == dl.compare(["random"], strong, **options).scores["random"]


def test_action_bounds_stay_where_they_were_chosen_trained_for_or_modelled():
    def bound(agent):
        (changed,) = agents_at(agent, PENDULUM, {"max_torque": [10.0]})
        return getattr(changed, "agent", changed).action_space.high.item()

    policy = dl.make_agent("linear", PENDULUM)
    assert bound(policy) == bound(ZeroOrder(policy)) == bound("pid") == 10
    policy.params = jax.tree.map(lambda leaf: leaf + 1, policy.params)
    assert bound(policy) == bound(ZeroOrder(policy)) == bound("lqr") == 2
    assert bound(PID.from_env(PENDULUM, action_space=Box(-1, 1, (1,)))) == 1


def test_a_pairs_players_get_room_for_longer_episodes():
    game = dl.make_env("PrisonersDilemma-v0")
    pair = Pair(dl.make_agent("deep", game.seat(0)), dl.make_agent("tit_for_tat", game.seat(1)))
    (longer,) = agents_at(pair, game, {"max_steps": [20]})
    assert longer.schedule().max_length == 20


def test_a_function_names_its_checkpoint_the_same_in_every_process(tmp_path):
    def files(values, folder):
        dl.sweep(Scaling(), PENDULUM, {"bend": values}, **SHORT, checkpoints=tmp_path / folder)
        return sorted(file.name for file in (tmp_path / folder).iterdir())

    assert files([jnp.tanh], "named") == ["bend=tanh-seed0.safetensors"]
    assert len(files([lambda x: x, lambda x: -x], "nameless")) == 2


def test_an_agent_that_its_settings_do_not_rebuild_is_left_as_it_is():
    class Percent(Scaling):
        def __init__(self, share):
            self.share = share / 100

    class Lookup(Scaling):
        def __init__(self, share):
            self.share = {"half": 0.5, "all": 1.0}[share]

    calibrated = Scaling.from_env(PENDULUM)
    assert agents_at(calibrated, PENDULUM, {"max_torque": [3.0]})[0].action_space.high == 3
    calibrated.offset = 1.0
    converting = Percent.from_env(PENDULUM, share=50), Lookup.from_env(PENDULUM, share="half")
    for agent in (calibrated, *converting):
        assert agents_at(agent, PENDULUM, {"max_torque": [3.0]}) == [agent]
    assert agents_at(converting[0], PENDULUM, {"share": [80]})[0].params["gain"] == 0.8
    assert agents_at(converting[1], PENDULUM, {"share": ["all"]})[0].params["gain"] == 1


def test_a_search_that_makes_its_own_controller_can_be_swept():
    class TunedPID(ZeroOrder):
        def __init__(self):
            super().__init__(PID.from_env(PENDULUM))

    (changed,) = agents_at(TunedPID(), PENDULUM, {"sigma": [0.7], "max_torque": [3.0]})
    assert changed.sigma == 0.7


def test_runs_that_kept_the_first_envs_bounds_resume_with_a_warning(tmp_path):
    options = SHORT | {"checkpoints": tmp_path, "resume": True}
    stale = {"max_torque=3.0": dl.make_agent("random", PENDULUM)}
    before = dl.compare(stale, PENDULUM.replace(max_torque=3.0), **options)
    with pytest.warns(UserWarning, match="other action bounds"):
        after = dl.sweep("random", PENDULUM, {"max_torque": [3.0]}, **options)
    assert_same(before.scores, after.scores)
    other_gains = dl.make_agent("pid", PENDULUM)
    with pytest.raises(ValueError, match="another agent"):
        dl.sweep(other_gains, PENDULUM, {"max_torque": [3.0]}, **options)


def test_there_is_a_warning_if_no_point_is_best():
    wild = dl.make_agent("deep", CARTPOLE, learning_rate=3e38)
    result = dl.sweep(wild, CARTPOLE, {"length": [0.5, 0.6]}, 2000, 2, episodes=5)
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert result.best == {"length": 0.5}


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"length": [0.1], "env.length": [0.5]}, "'length' and 'env.length'"),
        ({1: [2]}, "expected a dict such as"),
    ],
)
def test_a_wrong_key_is_explained(grid, message):
    with pytest.raises(ValueError, match=message):
        dl.sweep("deep", CARTPOLE, grid, 10)
