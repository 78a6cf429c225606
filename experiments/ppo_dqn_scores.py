"""The final scores of PPO and DQN with their presets: 5 seeds, 100 evaluation episodes each.

python experiments/ppo_dqn_scores.py [--agents ppo dqn] [--envs CartPole-v1 ...]
"""

import argparse

import numpy as np
from peers import print_table

import deluca_lite as dl

SEEDS = range(100, 105)
STEPS = {
    "ppo": {
        "CartPole-v1": 100_000,
        "Acrobot-v1": 500_000,
        "Pendulum-v1": 200_000,
        "MountainCarContinuous-v0": 100_000,
        "MountainCar-v0": 200_000,
        "Courier-v0": 50_000,
        "gym:InvertedPendulum-v5": 100_000,  # needs gymnasium[mujoco]
    },
    "dqn": {
        "CartPole-v1": 100_000,
        "Acrobot-v1": 100_000,
        "MountainCar-v0": 200_000,
        "Catch-v0": 20_000,
    },
}


def row(agent, env, steps):
    scores = dl.compare([agent], env, steps, SEEDS, episodes=100).scores[agent]
    figures = (f"{summary(scores):.4g}" for summary in (np.median, np.min, np.max))
    return [agent.upper(), env, f"{steps // 1000}k", *figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--envs", nargs="+", choices=STEPS["ppo"] | STEPS["dqn"])
    options = parser.parse_args()
    tasks = [
        (agent, env, steps)
        for agent in options.agents
        for env, steps in STEPS[agent].items()
        if not options.envs or env in options.envs
    ]
    for _, env, _ in tasks:
        dl.make_env(env)  # a missing package should show now, not after minutes of training
    header = ["Agent", "Env", "Steps", "Median", "Worst seed", "Best seed"]
    print_table(header, [row(*task) for task in tasks])


if __name__ == "__main__":
    main()
