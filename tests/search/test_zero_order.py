import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from support import DC_MOTOR, assert_same, differ

import deluca_lite as dl
from deluca_lite.agents import PID, Agent, Decision, LinearPolicy, Predestined, ZeroOrder


class Gains(Agent):
    """Its action is its gains, so that a test can see each candidate."""

    large: float = 1000.0
    small: float = 0.001
    param_names = ("large", "small")

    def act(self, params, memory, obs, noise, explore):
        return Decision(jnp.stack([params["large"], params["small"]]))


def search(agent, episodes, score):
    """One-step episodes through the script loop. Returns the candidates."""
    tried = []
    for _ in range(episodes):
        tried.append(agent(0.0))
        agent.feed(score(tried[-1]), 0.0, True)
        agent.update()
    return np.array(tried)


def closeness(gains):
    return -np.abs(np.log(np.abs(gains) / [200, 0.02])).sum()


@pytest.mark.parametrize("method", ["ars", "es", "cmaes"])
def test_gains_of_very_different_sizes_are_all_tuned(method):
    original = Gains()
    agent = ZeroOrder(original, method)
    search(agent, 400, closeness)
    tuned = agent.agent
    assert type(tuned) is Gains
    np.testing.assert_allclose([tuned.large, tuned.small], [200, 0.02], rtol=0.5)
    np.testing.assert_array_equal(agent(0.0, explore=False), tuned(0.0))
    assert original.large == 1000
    agent.reset()
    assert agent.agent.large == 1000


def test_only_the_chosen_params_move_and_no_candidate_leaves_the_bounds():
    agent = ZeroOrder(Gains(), only="large", bounds={"large": (500, None)})
    tried = search(agent, 100, closeness)
    assert tried[:, 0].min() == 500
    assert np.all(tried[:, 1] == np.float32(0.001))
    assert agent.agent.large == pytest.approx(500, rel=0.3)


@pytest.mark.parametrize("relative", [True, False])
def test_cmaes_converges_where_the_best_value_lies_on_a_bound(relative):
    agent = ZeroOrder(Gains(2.0, 2.0), "cmaes", bounds=(0, 10), relative=relative, population=8)
    search(agent, 480, lambda gains: -((gains - [-1, 1]) ** 2).sum())
    np.testing.assert_allclose(agent(0.0, explore=False), [0, 1], atol=0.01)


def test_a_failed_episode_in_a_script_loop_ranks_last():
    agent = ZeroOrder(Gains())
    search(agent, 60, lambda gains: -np.inf if gains[0] > 1000 else 0.0)
    assert agent.agent.large < 700


def test_ending_an_episode_keeps_a_failure_and_drops_the_rest():
    agent, tried = ZeroOrder(LinearPolicy(Box(-1, 1, (1,)), Box(-9, 9, (1,)))), []
    for reward in (1.0, -np.inf, 1.0):
        tried.append(agent([1.0]))
        agent.feed(reward, [1.0])
        agent.end_episode()
    assert tried[0] == tried[1] != tried[2]


def test_the_estimate_enters_tightened_bounds_though_all_candidates_tie():
    agent = ZeroOrder(Gains(), only="large", bounds=(0, 2000))
    agent.bounds = (0, 10)
    search(agent, 4, closeness)
    assert agent.agent.large == 10


@pytest.mark.parametrize("actions", [[0, 1], [0, 50, 100]])
def test_a_short_sequence_of_discrete_actions_is_searched(actions):
    agent = ZeroOrder(Predestined([0], action_space=actions))
    search(agent, 60, float)
    assert agent(0.0, explore=False) == actions[-1]


def test_unevenly_spaced_actions_step_by_the_nearest_gap():
    agent = ZeroOrder(Predestined([1], action_space=[0, 1, 2, 5, 10, 100, 1000]))
    search(agent, 120, lambda action: -abs(action - 5))
    assert agent(0.0, explore=False) == 5


def test_equal_returns_make_no_update_but_observations_are_not_lost():
    agent = ZeroOrder(LinearPolicy(Box(-np.inf, np.inf, (1,)), [0, 1]), population=4)
    before, seen = agent.params, 10_000 + np.arange(24.0) % 3
    for episode, observations in enumerate(seen.reshape(8, 3)):
        assert_same(before, agent.params)
        for step, obs in enumerate(observations):
            agent([obs])
            agent.feed(max(episode, 3), [obs], step == 2)
        agent.update()
    assert differ(before["weights"], agent.params["weights"])
    moments = agent.agent.params["moments"]
    np.testing.assert_allclose(np.hstack(moments), [10_001, 2 / 3, 24], rtol=1e-4)


class Cliff(dl.envs.Env):
    """Pays the action and some luck that the seed decides, but NaN beyond 1."""

    max_steps = 1
    observation_space = action_space = Box(-np.inf, np.inf, (1,))

    def init(self, key):
        return 100 * jax.random.uniform(key, (1,))

    def dynamics(self, state, action, key):
        return state

    def reward(self, state, action, next_state):
        return jnp.where(action > 1, jnp.nan, action) + state


@pytest.mark.parametrize("hosted", [False, True])
def test_candidates_share_their_luck_and_nan_poisons_nothing(hosted):
    class Plain(gymnasium.Env):
        observation_space = action_space = Cliff.action_space

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            return np.zeros(1), {}

        def step(self, action):
            reward = np.where(action > 1, np.nan, action) + 100 * self.np_random.random()
            return np.zeros(1), reward, True, False, {}

    agent = ZeroOrder(dl.agents.Predestined([[-3.0]]), "cmaes", relative=False)
    run = dl.train(agent, Plain if hosted else Cliff(), 400)
    assert run.agent.agent.actions.item() == pytest.approx(1, abs=0.02)
    assert np.isfinite(run.returns).all()
    assert len(run.returns) < 400


def test_a_generation_without_one_finite_score_stops_the_run():
    class Unlucky(Cliff):
        def reward(self, state, action, next_state):
            return jnp.where(state > 70, jnp.nan, action)

    with pytest.raises(dl.DivergenceError):
        dl.train(ZeroOrder(dl.agents.Predestined([[0.0]]), episodes=20), Unlucky(), 1000)


def test_a_badly_tuned_pid_gets_much_better():
    env = dl.make_env(DC_MOTOR)
    bad = dl.make_agent("pid", env, kp=0.1)
    result = dl.compare(
        {"bad": bad, "tuned": ZeroOrder(bad, "cmaes")}, env, 40_000, [100, 101, 102]
    )
    assert np.all(result.scores["tuned"] > 0.15 * result.scores["bad"])


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_networks_are_searched_but_not_their_normaliser(name):
    inner = dl.make_agent(name, "CartPole-v1", hidden=(2,))
    agent = ZeroOrder(inner, population=2)
    for reward in (0, 1):
        agent(np.ones(4))
        agent.feed(reward, np.ones(4), True)
    agent.update()
    assert differ(agent.params, inner.params)
    assert_same(agent.params["moments"], inner.params["moments"])


def test_a_learner_can_be_searched_from_its_trained_params():
    deep = dl.agents.Deep(4, [0, 1])
    deep.W = [[0, 0], [0, 0], [0, 1], [0, 1]]
    agent = ZeroOrder(deep, dl.search.ES(4))
    np.testing.assert_array_equal(agent.params, deep.W)
    np.testing.assert_array_equal(agent.action_probs(np.ones(4)), deep.action_probs(np.ones(4)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ZeroOrder(dl.agents.Zero([0, 1])), "Zero has no params"),
        (lambda: ZeroOrder(PID(), "cma"), "Did you mean 'cmaes'"),
        (lambda: ZeroOrder(PID(), only=["kq"]), "Unknown param 'kq'"),
        (lambda: ZeroOrder(PID(), bounds={"kq": (0, 1)}), "Unknown param 'kq'"),
        (lambda: ZeroOrder(PID(), bounds=(1, 0)), "low <= high"),
        (lambda: ZeroOrder(PID(), "cmaes", top=2), "Unknown CMAES setting 'top'"),
        (lambda: ZeroOrder("pid"), "expected an Agent"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_search_is_plotted_over_whole_generations():
    returns, steps = np.tile([1.0, 2.0, 3.0, 6.0], 3), np.arange(1, 13)
    agent = dl.agents.ZeroOrder(dl.agents.PID(), population=4)
    ax = dl.Run(agent, returns, steps, np.ones(12), 12, 0, "plant").plot()
    assert ax.lines[-1].get_ydata()[3:].tolist() == [3] * 9
