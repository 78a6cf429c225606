"""Loops and checks that several test files share."""

import contextlib
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deluca_lite import Trajectory
from deluca_lite.agents import Agent, Decision, Steps
from deluca_lite.core.files import write_atomically

ROOT = Path(__file__).parent.parent
DC_MOTOR = f"{ROOT}/envs/dc_motor.py:DCMotor"
THERMOSTAT = f"{ROOT}/envs/thermostat.py:Thermostat"


def only_action(obs):
    return np.ones((len(obs), 1))


def one_step(carry, _=None):
    """The lines that must work alike in a Python loop and under a transform."""
    env, agent, obs = carry
    action = agent(obs)
    obs, reward, terminated, truncated, _ = env.step(action)
    agent.feed(reward, obs, terminated, truncated)
    agent.update()
    return (env, agent, env.reset_if(terminated | truncated)), (action, reward)


def loop(env, agent, obs, steps):
    """Changes `env` and `agent`. Returns the last observation, and the actions and rewards."""
    outputs = []
    for _ in range(steps):
        (_, _, obs), output = one_step((env, agent, obs))
        outputs.append(output)
    return obs, jax.tree.map(lambda *items: np.array(items), *outputs)


def scan(env, agent, obs, steps):
    return jax.lax.scan(one_step, (env, agent, obs), length=steps)


def plain(tree):
    """The leaves of `tree` as NumPy copies."""

    def convert(leaf):
        is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
        return np.array(jax.random.key_data(leaf) if is_key else leaf)

    return [convert(leaf) for leaf in jax.tree.leaves(tree)]


def assert_same(first, second):
    for a, b in zip(plain(first), plain(second), strict=True):
        np.testing.assert_array_equal(a, b)


def assert_close(first, second, tolerance=1e-4):
    for a, b in zip(plain(first), plain(second), strict=True):
        np.testing.assert_allclose(a.astype(float), b.astype(float), tolerance, tolerance)


def differ(first, second):
    return any(not np.array_equal(a, b) for a, b in zip(plain(first), plain(second), strict=True))


@contextlib.contextmanager
def compilations(stage="jaxpr_to_mlir_module"):
    """Gives a list that gains an entry for each function that goes through `stage`."""
    seen = []

    def listen(event, duration, **details):
        if event == f"/jax/core/compile/{stage}_duration":
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def as_if_on(backend):
    """Takes the code paths for `backend` in what is traced meanwhile, on whatever device."""
    return mock.patch.object(jax, "default_backend", return_value=backend)


class Recorder(Agent):
    """A learner whose params are the last batch that it was given, as floats."""

    horizon: int = 4
    num_envs: int = 1

    def schedule(self):
        return Steps(self.horizon, self.num_envs)

    def init(self, key):
        flat = jnp.zeros((self.horizon, self.num_envs))
        obs = jnp.zeros((*flat.shape, *self.observation_space.shape))
        return Trajectory(obs, flat, flat, obs, flat, flat, flat)

    def act(self, params, memory, obs, noise, explore):
        return Decision(1)

    def learn(self, params, learner, batch, key):
        return Trajectory(*batch[:7]), learner, {}


def write_until_killed(folder, names):
    """Leaves what a kill in the middle of each write would."""
    with pytest.MonkeyPatch.context() as killed:
        for skipped in ("replace", "unlink"):
            killed.setattr(Path, skipped, lambda *arguments, **options: None)
        for name in names:
            write_atomically(folder / name, b"half")
