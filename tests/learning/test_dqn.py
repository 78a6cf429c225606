import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from learning.probes import GAMMA, KNOWN_VALUES, STARTS, Probe, play
from support import assert_same, differ

import deluca_lite as dl
from deluca_lite import nets
from deluca_lite.core import keys
from deluca_lite.run import fused_training, pacing

SMALL = {
    "horizon": 2,
    "num_envs": 2,
    "gradient_steps": 1,
    "batch_size": 32,
    "buffer_size": 200_000,
    "learning_starts": 20,
    "target_period": 40,
    "exploration_steps": 100,
    "epsilon_end": 0.5,
    "learning_rate": 0.01,
    "hidden": (16,),
    "gamma": GAMMA,
}
STEPS = 4000
VARIANTS = {
    "default": {},
    "plain sarsa": {"target": "expected-sarsa", "n_step": 1, "double": False, "dueling": False},
    "quantiles": {"quantiles": 4, "n_step": 1},
    "quantile sarsa": {"quantiles": 2, "n_step": 1, "target": "expected-sarsa"},
}


def make(variant="default", **settings):
    return dl.make_agent("dqn", Probe(), **SMALL | VARIANTS[variant] | settings)


def trained(agent, **probe):
    return dl.train(agent, Probe(**probe), STEPS).agent


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("probe", KNOWN_VALUES)
def test_finds_the_known_values(variant, probe):
    settings, obs, values = KNOWN_VALUES[probe]
    q = trained(make(variant), **settings).q_values(obs)
    np.testing.assert_allclose(q, np.transpose([values, values]), atol=0.06)


@pytest.mark.parametrize(
    ("variant", "second_step"),
    # The second step pays 1 with the best action, and with probability 0.75 under ε = 0.5. Three
    # steps follow the behaviour.
    [("quantiles", 1), ("plain sarsa", 0.75), ("default", 0.75)],
)
def test_each_target_values_its_own_policy(variant, second_step):
    agent = trained(make(variant), length=2, for_matching=1)
    np.testing.assert_allclose(agent.q_values(STARTS), np.eye(2) + GAMMA * second_step, atol=0.07)
    np.testing.assert_allclose(agent.action_probs(STARTS), 0.25 + 0.5 * np.eye(2))


def test_a_float32_network_learns_under_x64():
    narrow = nets.Network(
        lambda key, inputs, outputs: jnp.zeros((inputs + 1, outputs), jnp.float32),
        lambda weights, x: jnp.append(x, 1) @ weights,
    )
    with jax.enable_x64(True):
        agent = trained(make(network=narrow, dueling=False), for_matching=1)
        np.testing.assert_allclose(agent.q_values(STARTS), np.eye(2), atol=0.06)
    assert agent.params["network"].dtype == jnp.float32


def test_quantiles_find_the_spread_of_the_return():
    quantiles = trained(make("quantiles"), by_chance=1).q_quantiles([0, 1])
    np.testing.assert_allclose(quantiles.T, [[-1, -1, 1, 1]] * 2, atol=0.06)


def test_quantile_sarsa_targets_the_mixture_of_the_actions():
    # Under ε = 1 the second step pays 0 or 1 alike. Averaged quantiles would both be at 0.5.
    agent = trained(make("quantile sarsa", epsilon_end=1), length=2, for_matching=1)
    np.testing.assert_allclose(agent.q_quantiles([0, 1])[:, 0], [0, GAMMA], atol=0.06)


def test_actions_are_epsilon_greedy():
    agent = trained(make(), for_matching=1)
    steps = dl.rollout(agent, Probe(for_matching=1), length=500, num_envs=4)
    assert steps.reward.mean() == pytest.approx(0.75, abs=0.03)
    np.testing.assert_allclose(np.exp(steps.log_prob), 0.25 + 0.5 * steps.reward, rtol=1e-5)
    assert [agent(obs, explore=False) for obs in STARTS] == [-1, 0]


def test_a_script_loop_counts_its_own_steps():
    settings, obs, values = KNOWN_VALUES["time-out"]
    agent, env = make(), Probe(**settings)
    first = agent.params["network"]
    assert play(agent, env, episodes=7)["epsilon"] == pytest.approx(1 - 0.5 * 20 / 100)
    assert_same(first, agent.params["network"])
    play(agent, env, episodes=5)
    assert differ(first, agent.params["network"])
    assert_same(first, agent._state.learner.target)
    assert play(agent, env, episodes=300)["epsilon"] == 0.5
    np.testing.assert_allclose(agent.q_values(obs)[:, 0], values, atol=0.3)


def test_learns_from_a_gymnasium_pool_of_another_size_and_leaves_earlier_agents_whole():
    settings, obs, values = KNOWN_VALUES["both flags"]
    pool = SyncVectorEnv([lambda: dl.envs.to_gymnasium(Probe(**settings))] * 3)
    agent, runs = make(), []
    dl.train(agent, pool, 2000, callback=runs.append)
    np.testing.assert_allclose(runs[-1].agent.q_values(obs)[:, 0], values, atol=0.06)
    filled = [int(held._state.learner.ring.filled) for held in [agent, *(r.agent for r in runs)]]
    assert filled == [0, *(run.steps // 4 * 4 for run in runs)]


def test_a_stopped_run_resumes_exactly(tmp_path):
    agent, env, file = make(), Probe(length=2, for_matching=1), tmp_path / "run"
    stopped = dl.train(agent, env, STEPS, checkpoint=file, callback=lambda run: run.steps > 999)
    whole = dl.train(agent, env, STEPS)
    assert differ(stopped.agent.params, whole.agent.params)
    assert_same(dl.train(agent, env, STEPS, checkpoint=file, resume=True).agent, whole.agent)


def test_the_compiled_loop_makes_no_copy_of_the_ring():
    agent, env = make(), Probe()._pure()
    start = (agent._pure(), env, agent.params, agent._state.learner, keys.first_keys(0, "train"))
    carry, budget = fused_training._first_carry(*start), pacing.budget(0, 99)
    compiled = fused_training._run_chunk.trace(*start[:2], carry, budget, None).lower().compile()
    assert compiled.memory_analysis().temp_size_in_bytes < agent.buffer_size


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"buffer_size": 3}, ValueError, "at least the horizon × num_envs = 4"),
        ({"buffer_size": 2**31}, ValueError, "buffer_size"),
        ({"target": "sarsa"}, ValueError, "Did you mean 'expected-sarsa'"),
        ({"network": nets.Dueling(quantiles=3)}, ValueError, "Give both the same"),
        ({"action_space": Probe.observation_space}, dl.MismatchError, "needs a Discrete"),
    ],
)
def test_bad_settings_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        make(**settings)
