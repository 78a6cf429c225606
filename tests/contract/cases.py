"""The env and the settings with which the contract suite runs each registered agent."""

import deluca_lite as dl

EPISODE = 8
STEPS = 40

# Learners are made small enough to learn at least once within STEPS. "env" defaults to CartPole.
SETTINGS = {
    "deep": {},
    "tabular": {"env": "FrozenLake-v1"},
    "pid": {"env": "Pendulum-v1", "ki": 1.0, "kd": 0.1},
    "predestined": {"actions": [0, 1, 1, 0]},
    "ars": {"env": "Pendulum-v1", "population": 4, "agent": "linear"},
    "es": {"env": "Pendulum-v1", "population": 4, "agent": "mlp"},
    "cmaes": {"env": "Pendulum-v1", "population": 4, "agent": "pid"},
    "dqn": {"horizon": 4, "batch_size": 8, "buffer_size": 30, "learning_starts": 8, "hidden": (4,)},
    "ppo": {"horizon": 8, "num_envs": 2, "epochs": 1, "minibatches": 2, "hidden": (4,)},
    "ilqr": {"env": "MountainCarContinuous-v0", "horizon": 4, "iterations": 1},
    "mppi": {"env": "Pendulum-v1", "horizon": 4, "samples": 8, "temperature": 1.0},
    "gpc": {"env": "DoubleIntegrator-v0", "taps": 2},
    "bpc": {"env": "DoubleIntegrator-v0", "taps": 2},
    "drc": {"env": "Oscillator-v0", "taps": 2},
}


def make_pair(name, seed=0):
    settings = dict(SETTINGS.get(name, {}))
    env = dl.make_env(settings.pop("env", "CartPole-v1"), max_steps=EPISODE)
    return dl.make_agent(name, env, seed=seed, **settings), env
