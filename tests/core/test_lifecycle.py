"""The corner cases of call, feed and update, seen through an agent that keeps its last batch."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from support import Recorder, assert_same, plain

import deluca_lite as dl
from deluca_lite.agents import Deep

LINE = Box(-np.inf, np.inf, (1,))
OBS = np.ones(2)


def recorder(**settings):
    return Recorder(observation_space=LINE, action_space=[0, 1], **settings)


def small_deep():
    return Deep(2, [0, 1], learning_rate=0.1, max_episode_length=4)


def feed_steps(agent, count, end=False):
    for step in range(count):
        agent(OBS)
        agent.feed(1.0 + step, OBS, end and step == count - 1)


def test_update_waits_for_a_whole_episode_and_keeps_the_unfinished_one():
    agent = small_deep()
    before = agent.W
    feed_steps(agent, 1)
    assert agent.update() == {}
    assert_same(before, agent.W)
    feed_steps(agent, 1, end=True)
    feed_steps(agent, 2)
    assert agent.update()["mean_return"] == 2
    np.testing.assert_array_equal(agent.episode_rewards, [1, 2, 0, 0])


def test_bare_feeds_are_exact_for_deep():
    bare, full = small_deep(), small_deep()
    for _ in range(3):
        feed_steps(full, 3, end=True)
        for reward in (1, 2, 3):
            bare(OBS)
            bare.feed(reward)
        assert bare.update() == full.update()
    assert_same(bare.W, full.W)


def test_after_a_bare_feed_the_next_call_gives_the_observation_and_bootstrappers_warn_once():
    agent = recorder()
    with pytest.warns(UserWarning, match=r"feed\(reward, next_obs") as caught:  # noqa: PT031
        for step in range(4):
            agent([step])
            agent.feed(1)
    assert len(caught) == 1
    agent.update()
    assert agent.params.next_obs[:3].ravel().tolist() == [1, 2, 3]
    assert agent.params.terminated.ravel().tolist() == [0, 0, 0, 1]


def test_a_run_of_one_step_episodes_warns():
    agent = small_deep()
    with pytest.warns(UserWarning, match="after one step"):  # noqa: PT031
        for _ in range(10):
            agent(OBS)
            agent.feed(1.0)
            agent.update()


def test_steps_without_exploring_are_not_learned_from_or_bridged():
    agent = recorder()
    for step in range(5):
        agent([step], explore=step != 2)
        agent.feed(step, [step + 1])
    agent.update()
    assert agent.params.reward.ravel().tolist() == [0, 1, 3, 4]
    assert agent.params.truncated.ravel().tolist() == [0, 1, 0, 0]


def test_end_episode_drops_only_the_unfinished_one():
    agent = small_deep()
    feed_steps(agent, 2, end=True)
    feed_steps(agent, 1)
    agent.end_episode()
    assert agent.current_episode_length == 2


def test_reset_forgets_and_warns_when_it_looks_like_a_mistake():
    agent = small_deep()
    first = agent.W
    feed_steps(agent, 2, end=True)
    agent.update()
    feed_steps(agent, 1)
    agent.reset()
    assert agent.current_episode_length == 0
    assert np.all((first != agent.W) & (agent.W >= 0) & (agent.W < 1))
    feed_steps(agent, 2, end=True)
    agent.update()
    with pytest.warns(UserWarning, match="forgets all"):
        agent.reset()


def test_a_step_past_the_buffer_raises_and_keeps_the_episode():
    agent = small_deep()
    feed_steps(agent, 4)
    with pytest.raises(ValueError, match="max_episode_length"):
        feed_steps(agent, 1)
    np.testing.assert_array_equal(agent.episode_rewards, [1, 2, 3, 4])


def test_in_a_trace_the_next_eager_call_raises_it_once():
    agent, _ = jax.lax.scan(lambda a, _: (a, feed_steps(a, 1)), small_deep(), length=5)
    with pytest.raises(ValueError, match=r"under a JAX transform.*max_episode_length"):
        agent(OBS)
    agent(OBS)
    assert agent.current_episode_length == 4


def test_every_holder_of_a_buffer_keeps_its_values():
    agent = small_deep()
    feed_steps(agent, 1)
    rewards = agent.episode_rewards
    holders = [copy.copy(agent), copy.deepcopy(agent), jax.tree.map(lambda x: x, agent)]
    scanned, _ = jax.lax.scan(lambda a, _: (a, None), agent, length=1)
    for other in (agent, scanned):
        feed_steps(other, 2, end=True)
        assert other.update()["mean_return"] == 4
    for held in (rewards, *(holder.episode_rewards for holder in holders)):
        np.testing.assert_array_equal(held, [1, 0, 0, 0])


def test_an_update_that_diverges_raises_and_keeps_the_params():
    agent = small_deep()
    agent.lr = 1e30
    agent(OBS)
    agent.feed(1e30, OBS, True)
    before = agent.W
    with pytest.raises(dl.DivergenceError, match="learning rate"):
        agent.update()
    assert_same(before, agent.W)


def test_mutation_under_a_transform_leaks_no_tracer():
    agent = small_deep()
    before = plain(agent)
    with jax.checking_leaks(), pytest.raises(RuntimeError, match="Pass it in"):
        jax.vmap(agent)(jnp.ones((3, 2)))
    assert_same(before, agent)


def test_the_pair_from_reset_and_swapped_arguments_get_a_hint():
    agent = small_deep()
    with pytest.raises(ValueError, match=r"obs, info = env\.reset"):
        agent((OBS, {}))
    agent(OBS)
    with pytest.raises(TypeError, match=r"feed\(reward, next_obs"):
        agent.feed(OBS, OBS)


def test_the_key_stream():
    random = dl.Random(3)
    first, second = plain([random.generate_key(), random.generate_key()])
    assert np.any(first != second)
    assert_same(random.get_key(), random.get_key())
    random.set_key(3)
    assert_same(first, random.generate_key())
    with pytest.raises(ValueError, match="whole number from 0"):
        dl.Random(2**32)


def test_a_setting_changed_in_mid_episode_takes_effect_and_the_memory_is_kept():
    agent = dl.agents.PID(kp=0.0, ki=1.0, setpoint=1.0)
    assert agent(0.0) == 1
    agent.setpoint = 3.0
    assert agent(0.0) == 4
    agent.params = {"kp": 2.0, "ki": 0.0, "kd": 0.0}
    assert agent(0.0) == 10


def test_an_agent_without_spaces_takes_observations_of_any_shape():
    agent = dl.agents.PID(kp=2.0)
    assert agent(1.0) == -2
    assert agent([3, 0]).tolist() == [-6]


def test_an_action_and_an_observation_do_not_change_with_the_next_step():
    agent = dl.make_agent("ppo", "Pendulum-v1")
    obs = np.ones(3, np.float32)
    first = agent(obs)
    held, kept = copy.copy(agent), plain([first, agent])
    obs *= 2
    agent(obs)
    assert_same([first, held], kept)


@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_python_loop_goes_on_inside_and_after_a_64_bit_block():
    crossing = small_deep()
    pid = dl.agents.PID(kp=2.0, observation_space=LINE, action_space=LINE)
    feed_steps(crossing, 2)
    expected = pid(np.ones(1))
    with jax.enable_x64(True):
        assert pid(np.ones(1)) == expected
        feed_steps(crossing, 1, end=True)
        assert crossing.update()
    assert pid(np.ones(1)) == expected
    assert crossing.W.dtype == np.float32
    assert (crossing.W != small_deep().W).any()
    assert crossing(OBS) in (0, 1)
