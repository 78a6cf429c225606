import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import only_action

import deluca_lite as dl
from deluca_lite.agents import Tabular
from deluca_lite.core import memory
from deluca_lite.envs import CliffWalkingWall, FrozenLake

LAKES = [
    {},
    {"map_name": "8x8", "is_slippery": False},
    {"desc": ["SFH", "FSG"], "success_rate": 0.8, "reward_schedule": (5, -3, -1)},
]


@pytest.mark.parametrize(
    ("epsilon", "value"), [(0, -2.497664), (0.2, -6.343868), (0.5, -17.523868), (0.8, -48.331457)]
)
def test_the_reference_policy_has_its_known_values(epsilon, value):
    env = CliffWalkingWall()
    mixed_by_agent = dl.ope.solve(env, dl.make_agent("tabular", env, epsilon=epsilon))
    mixed_by_solver = dl.ope.solve(env, dl.make_agent("tabular", env), epsilon_greedy=epsilon)
    assert mixed_by_agent.value == pytest.approx(value, abs=1e-5)
    assert mixed_by_solver.v[36] == pytest.approx(value, abs=1e-6)


def test_the_wall_stands_where_gymnasiums_cliff_does():
    env, theirs = CliffWalkingWall(), gymnasium.make("CliffWalking-v1").unwrapped.P
    for state in range(37):
        for action in range(4):
            ((_, after, reward, ended),) = theirs[state][action]
            env.state = state
            expected = (state if reward == -100 else after, 10 if ended else -1, ended)
            assert env.step(action)[:3] == expected
    with pytest.raises(ValueError, match="not in the state space"):
        env.state = 48


@pytest.mark.parametrize("settings", LAKES)
def test_frozen_lake_has_gymnasiums_model_and_optimal_values(settings):
    env, theirs = FrozenLake(**settings), gymnasium.make("FrozenLake-v1", **settings).unwrapped
    assert env.observation_space == theirs.observation_space
    np.testing.assert_allclose(env.start_probs(), theirs.initial_state_distrib)
    best = dl.ope.solve(env, gamma=0.9)
    for state, by_action in theirs.P.items():
        for action, outcomes in by_action.items():
            backup = sum(p * (r + 0.9 * (1 - end) * best.v[s]) for p, s, r, end in outcomes)
            assert best.q[state, action] == pytest.approx(backup, abs=1e-6)
    np.testing.assert_array_equal(best.v, best.q.max(axis=1))


def test_sampled_episodes_have_the_exact_value_within_the_time_limit():
    env = FrozenLake()
    assert dl.ope.solve(env, gamma=1, horizon=env.max_steps).value == pytest.approx(0.744, abs=1e-3)
    agent = Tabular(np.eye(4)[dl.ope.solve(env).q.argmax(axis=1)], epsilon=0.05)
    exact = dl.ope.solve(env, agent, gamma=1, horizon=env.max_steps).value
    sampled = dl.evaluate(agent, env, episodes=20_000, explore=True)
    assert abs(sampled.mean - exact) < 4 * sampled.std / np.sqrt(20_000)


def test_endless_episodes_have_no_undiscounted_value():
    with pytest.raises(ValueError, match="never end"):
        dl.ope.solve(CliffWalkingWall(), Tabular(np.tile([1, 0, 0, 0], (48, 1))), gamma=1)
    with pytest.raises(TypeError, match="TabularEnv"):
        dl.ope.solve(dl.envs.CartPole())


class Corridor(dl.envs.TabularEnv):
    """Each step pays 1 and leads to the state before, which `outcomes` lists `copies` times."""

    states: int
    copies: int = 1
    max_steps = 100
    action_space = gymnasium.spaces.Discrete(1)

    def setup(self):
        self.observation_space = gymnasium.spaces.Discrete(self.states)

    def start_probs(self):
        return np.full(self.states, 1 / self.states)

    def outcomes(self, state, action):
        return jnp.full(self.copies, jnp.maximum(state - 1, 0)), jnp.ones(self.copies) / self.copies

    def reward(self, state, action, next_state):
        return 1.0

    def terminal(self, state):
        return state == 0


@pytest.mark.parametrize(("states", "gamma"), [(50, 0), (50, 0.9), (50, 0.99999), (20_000, 0.9)])
def test_few_or_many_states_get_their_exact_values_in_little_memory(monkeypatch, states, gamma):
    monkeypatch.setattr(memory, "host_capacity", lambda: 2**28)
    solved = dl.ope.solve(Corridor(states), only_action, gamma)
    np.testing.assert_allclose(solved.v, (1 - gamma ** np.arange(states)) / (1 - gamma), rtol=1e-9)


def test_what_cannot_be_solved_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "host_capacity", lambda: 2**28)
    with pytest.raises(MemoryError, match=r"Solving Corridor needs about 0\.3 GiB.*fewer outcomes"):
        dl.ope.solve(Corridor(3000, copies=3000))
    with pytest.raises(MemoryError, match=r"about 0\.4 GiB.*smaller gamma"):
        dl.ope.solve(Corridor(4000), only_action, gamma=0.99999)


def test_a_table_stays_a_policy_whatever_a_search_does_to_it():
    agent = Tabular([[2, 6], [-1, 3], [-1, 0]], action_space=[0.5, 2.0])
    np.testing.assert_allclose(agent.action_probs([0, 1, 2]), [[0.25, 0.75], [0, 1], [0.5, 0.5]])
    assert agent(1) == agent(0, explore=False) == 2.0
    assert jax.tree.map(np.shape, agent.params) == {"table": (3, 2)}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Tabular([0.5, 0.5]), r"expected \[states, actions\]"),
        (lambda: Tabular([[1, 0]], action_space=[0, 1, 2]), "spaces call for"),
        (lambda: dl.make_agent("tabular", "CartPole-v1"), "needs Discrete"),
        (lambda: FrozenLake(desc=["SF", "G"]), "equally long rows"),
        (lambda: FrozenLake(reward_schedule=(1, 0)), "three rewards"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
