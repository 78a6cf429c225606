"""What every registered agent must do."""

import copy
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from contract.cases import EPISODE, STEPS, make_pair
from support import as_if_on, assert_close, assert_same, compilations, differ, loop, plain, scan

import deluca_lite as dl
from deluca_lite.catalog import AGENTS
from deluca_lite.core import keys
from deluca_lite.core.rows import take
from deluca_lite.run import fused_training, pacing
from deluca_lite.run.jobs import Job


# A group keeps one agent's tests in one process, where they share their compilations.
@pytest.fixture(params=[pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in AGENTS])
def name(request):
    return request.param


def test_a_loop_and_a_vmapped_scan_learn_the_same(name):
    agent, env = make_pair(name)
    obs, _ = env.reset(seed=3)
    before = plain((env, agent))
    batch = jax.tree.map(lambda x: np.stack([x, x]), (env, agent, obs))
    (_, scanned, _), scanned_outputs = jax.jit(jax.vmap(lambda c: scan(*c, STEPS)))(batch)
    assert_same(before, (env, agent))

    first_params = agent.params
    with compilations() as compiled:
        _, outputs = loop(env, agent, obs, STEPS)
    assert compiled.count("jit(_update)") <= 1
    scanned, scanned_outputs = take(jax.device_get((scanned, scanned_outputs)), 1)
    assert_close(outputs, scanned_outputs, 2e-3)
    assert_close(agent.params, scanned.params, 2e-3)
    assert differ(first_params, agent.params) == agent.learns


def test_a_comparisons_lane_has_the_settings_of_the_agent_that_it_stands_for(name):
    agent, env = make_pair(name)
    job = Job(name, agent, env, env, seed=11)
    assert_same(job.pure_agent(), job.first_agent()._pure())


def test_actions_are_host_values_that_gymnasium_takes(name):
    agent, env = make_pair(name)
    obs, _ = env.reset(seed=0)
    for explore in (True, False):
        action = agent(obs, explore=explore)
        assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(action))
        assert jax.tree.map(np.shape, action) == jax.tree.map(np.shape, env.action_space.sample())


def test_bad_input_raises_and_changes_nothing(name):
    agent, env = make_pair(name)
    obs, _ = env.reset(seed=0)
    with pytest.raises(RuntimeError, match=r"Call agent\(obs\)"):
        agent.feed(1.0, obs)
    agent(obs)
    before = plain(agent)
    with pytest.raises(ValueError, match="reward that is NaN"):
        agent.feed(float("nan"), obs)
    with pytest.raises(ValueError, match="shape"):
        agent(np.zeros((3, 17)))
    if isinstance(obs, np.ndarray):
        with pytest.raises(ValueError, match="observation with NaN"):
            agent(obs * np.nan)
        with pytest.raises(ValueError, match="observation with NaN"):
            agent.feed(1.0, obs * np.nan)
    with pytest.raises(RuntimeError, match="Pass it in"):
        jax.jit(agent)(obs)
    assert_same(before, agent)


def test_copies_and_checkpoints_go_on_bit_for_bit(name, tmp_path):
    agent, env = make_pair(name)
    obs, _ = loop(env, agent, env.reset(seed=1)[0], 2 * EPISODE + 3)
    agent.save(tmp_path / "agent.safetensors")
    twins = [copy.copy(agent), dl.load(tmp_path / "agent.safetensors")]
    envs = [copy.copy(env) for _ in twins]
    expected = loop(env, agent, obs, STEPS)
    for twin, twin_env in zip(twins, envs, strict=True):
        assert_same(expected, loop(twin_env, twin, obs, STEPS))
        assert_same(agent, twin)


def test_drivers_leave_their_arguments_and_compile_once(name):
    def drive(agent, env, seed):
        run = dl.train(agent, env, steps=201, seed=seed)
        return run, dl.evaluate(run.agent, env, episodes=3, seed=seed)

    agent, env = make_pair(name)
    before = plain((agent, env))
    run, evaluation = drive(agent, env, 0)
    assert_same(before, (agent, env))
    assert run.steps == 201
    assert len(run.returns) > 0
    assert np.all(np.diff(run.ended_at) > 0)
    assert run.lengths.sum() <= run.ended_at[-1] <= 201
    assert differ(agent.params, run.agent.params) == agent.learns
    assert evaluation.returns.shape == (3,)

    with compilations() as compiled:
        drive(*make_pair(name, seed=1), 1)
    assert compiled == []


def test_trains_on_a_gymnasium_env(name):
    agent, env = make_pair(name)
    run = dl.train(agent, dl.envs.to_gymnasium(env), steps=101)
    assert run.steps == 101
    assert run.ended_at.tolist() == np.cumsum(run.lengths).tolist()
    assert differ(agent.params, run.agent.params) == agent.learns


def test_dtypes_are_stable_in_64_bit_mode(name):
    with jax.enable_x64(True):
        agent, env = make_pair(name)
        obs = jax.tree.map(jnp.asarray, env.reset(seed=0)[0])
        obs = jax.tree.map(lambda x: x.astype(float if x.dtype.kind == "f" else jnp.int32), obs)
        (_, after, _), (_, rewards) = jax.eval_shape(lambda *c: scan(*c, 3), env, agent, obs)
        assert rewards.dtype == np.float64
        assert [x.dtype for x in jax.tree.leaves(after)] == [x.dtype for x in plain(agent)]


def test_the_training_step_lowers_for_accelerators_without_host_callbacks(name):
    agent, env = make_pair(name)
    pure = agent._pure(), env._pure()

    def chunk(params, learner, seed):
        carry = fused_training.first_carry(*pure, params, learner, keys.first_keys(seed, "train"))
        return fused_training.run_chunk(*pure, carry, pacing.budget(0, 1000))

    arguments = (agent.params, agent._state.learner, np.uint32(0))
    with as_if_on("gpu"):
        lowered = jax.export.export(jax.jit(chunk), platforms=["cuda", "tpu"])(*arguments)
    called = re.findall(r"custom_call @(\w+)", lowered.mlir_module())
    assert not [target for target in called if "callback" in target]
