"""Work that does not fit in memory ends in an error, and never in a hang or a crash."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import deluca_lite as dl
from deluca_lite.core import memory
from deluca_lite.run import exchange, pages

MIB = 2**20


class Wide(dl.envs.Env):
    """A step of its trajectory is 1 MiB."""

    max_steps = 2**20
    observation_space, action_space = Box(0, 9, (2**17,)), Discrete(2)

    def init(self, key):
        return jnp.zeros(1)

    def dynamics(self, state, action, key):
        return state + action

    def observe(self, state):
        return jnp.full(2**17, state[0])

    def reward(self, state, action, next_state):
        return next_state[0]


class Wordy(dl.agents.Agent):
    """Its extras take 64 TiB. Its params are large enough for JAX to act in the background."""

    def init(self, key):
        return jnp.ones(2**18)

    def act(self, params, memory, obs, key, explore):
        total = jnp.sin(params * obs[0]).sum()
        return dl.agents.Decision((total > 0).astype(int), extras=jnp.full(2**44, total))


class Mindful(dl.agents.Agent):
    """Each action needs 256 MiB for the next memory."""

    def init_memory(self, params):
        return jnp.ones(2**26)

    def act(self, params, memory, obs, key, explore):
        return dl.agents.Decision((memory[0] > obs[0]).astype(int), memory + obs[0])


class Searching(Mindful):
    def init(self, key):
        return jnp.ones(1)

    def schedule(self):
        return dl.agents.Trials(1)

    def candidate(self, params, learner, index):
        return params

    def learn(self, params, learner, outcomes, key):
        return params, learner, {}


class Bulky(dl.agents.Agent):
    """Each update needs 256 MiB for the next params."""

    def init(self, key):
        return jnp.ones(2**26)

    def act(self, params, memory, obs, key, explore):
        return dl.agents.Decision((params[0] > obs[0]).astype(int))

    def schedule(self):
        return dl.agents.Steps(1)

    def learn(self, params, learner, batch, key):
        return params + batch.reward.sum(), learner, {}


class Squeezing(gymnasium.Env):
    """Episodes of one step. The second leaves little memory, once the first has compiled all."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 2:
            allow_only(64 * MIB)
        return np.ones(1, np.float32), 1.0, True, False, {}


def test_a_short_rollout_is_refused_only_if_its_observations_do_not_fit(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 340 * MIB)
    agent = dl.make_agent("random", env := Wide())
    with pytest.raises(MemoryError, match=r"50 steps in 8 envs needs about 0\.4 GiB"):
        dl.rollout(agent, env, 50, 8)
    assert dl.rollout(agent, env, 20, 8).obs.nbytes == 80 * MIB


def test_each_env_of_a_vector_env_counts(monkeypatch):
    class Unstarted(gymnasium.Env):
        observation_space, action_space = Wide.observation_space, Wide.action_space

    monkeypatch.setattr(memory, "capacity", lambda: 340 * MIB)
    envs = gymnasium.vector.SyncVectorEnv([Unstarted] * 8)
    with pytest.raises(MemoryError, match=r"25 steps in 8 envs needs about 0\.4 GiB"):
        dl.rollout(dl.make_agent("random", Wide()), envs, 25)


def fail_to_allocate():
    """The guard sees no limit. A kernel that overcommits would grant these results, and fill up."""
    jax.devices()
    allow_only(16 * 2**30)
    memory.capacity = lambda: 1e30
    pages.buffer_callback = None  # as for a small trajectory
    agent = dl.make_agent("random", env := Wide())
    fill = jax.jit(lambda x: (jnp.full(2**47, x.sum()), jnp.sin(x)))
    hosted = gymnasium.make("CartPole-v1")
    wordy = Wordy(observation_space=hosted.observation_space, action_space=hosted.action_space)
    for work in (
        lambda: dl.rollout(agent, env, 2**20, 1000),
        lambda: dl.ope.record(agent, env, 1024),
        lambda: exchange.fetch(fill(jnp.ones(2**16))[1]),  # as compare and sweep do
        lambda: dl.evaluate(wordy, hosted, episodes=1),
    ):
        with pytest.raises(RuntimeError, match="Out of memory"):
            work()


def allow_only(more):
    import resource

    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + more,) * 2)


def fit_under_a_limit():
    """The fit's losses alone take 8 GiB."""
    agent = dl.make_agent("dqn", env := dl.make_env("CartPole-v1"), hidden=(2,))
    log = dl.ope.record(agent, env, 2)
    allow_only(7 * 2**30)
    with pytest.raises(RuntimeError, match="Out of memory"):
        dl.ope.FQE(agent, n_iters=2**31 - 1, min_loss_threshold=1e9).fit(log)


def act_under_a_limit():
    agent = Mindful(observation_space=Box(0, 9, (1,)), action_space=Discrete(2))
    _kept = agent._state  # else its memory may be freed late, and make room
    agent([1.0])
    agent.feed(1.0)
    allow_only(64 * MIB)
    with pytest.raises(RuntimeError, match="Out of memory"):
        agent([1.0])


def train_under_a_limit(agent_class):
    env = Squeezing()
    agent = agent_class(observation_space=env.observation_space, action_space=env.action_space)
    with pytest.raises(RuntimeError, match="Out of memory"):
        dl.train(agent, env, 2)


WORK = {
    "fail_to_allocate": fail_to_allocate,
    "fit_under_a_limit": fit_under_a_limit,
    "act_under_a_limit": act_under_a_limit,
    "learn_under_a_limit": lambda: train_under_a_limit(Bulky),
    "search_under_a_limit": lambda: train_under_a_limit(Searching),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize("work", WORK)
def test_an_allocation_that_fails_raises(work):
    """In a process of its own, since JAX hangs or aborts when such a result is read."""
    script = f"import runpy; runpy.run_path({__file__!r})['WORK'][{work!r}]()"
    command = [sys.executable, "-c", script]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
