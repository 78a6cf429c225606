"""What zero-order search reaches, on seeds that the presets were not tuned on.

    python experiments/search_scores.py [classic] [acrobot] [pid] [mujoco]

The last needs `pip install "gymnasium[mujoco]"`. `pid` takes about 20 minutes, in its script loops.
"""

import sys

import jax
import numpy as np
from peers import HERE, print_table

import deluca_lite as dl

METHODS = ["ars", "es", "cmaes"]
SEEDS = range(100, 110)
BUDGETS = {
    "CartPole-v1": 50_000,
    "Acrobot-v1": 500_000,
    "MountainCar-v0": 500_000,
    "MountainCarContinuous-v0": 500_000,
    "Pendulum-v1": 2_000_000,
}


def classic():
    rows = []
    for env_id, steps in BUDGETS.items():
        scores = dl.compare(METHODS, env_id, steps, SEEDS).scores.values()
        rows.append(
            [env_id, f"{steps:,}", *(f"{np.median(s):.1f} ({s.min():.0f})" for s in scores)]
        )
    print_table(["Env", "Steps", *METHODS], rows)


def acrobot():
    """The methods lie within the noise of a median of ten, so this takes ten such medians."""
    rows, steps = [], BUDGETS["Acrobot-v1"]
    for method, scores in dl.compare(METHODS, "Acrobot-v1", steps, range(100, 200)).scores.items():
        tens = ", ".join(f"{median:.1f}" for median in np.median(scores.reshape(10, 10), axis=1))
        middle = dl.report.median(scores)
        rows.append(
            [method, "{:.1f} [{:.1f}, {:.1f}]".format(middle.value, *middle.interval), tens]
        )
    print_table(["Method", "Median of 100 seeds", "Of each ten in turn"], rows)


def mujoco():
    rows = []
    for env_id, steps in {"InvertedPendulum-v5": 200_000, "Swimmer-v5": 2_000_000}.items():
        scores = dl.compare(["ars"], f"gym:{env_id}", steps, SEEDS[:3]).scores["ars"]
        rows.append([env_id, f"{steps:,}", ", ".join(f"{score:.0f}" for score in scores)])
    print_table(["Env", "Steps", "ARS, each seed"], rows)


def tune_in_a_loop(agent, env, episodes, seed):
    env.reset(seed=seed)
    for _ in range(episodes):
        obs, done = env.reset()[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(agent(obs))
            agent.feed(reward, obs, terminated, truncated)
            done = terminated or truncated
        agent.update()
    return agent


def pid(setups=(("ars", 1), ("es", 1), ("cmaes", 1), ("cmaes", 3))):
    env = dl.make_env(f"{HERE.parent}/envs/dc_motor.py:DCMotor")
    bad = dl.make_agent("pid", env, kp=0.1)

    @jax.jit
    def cost(gains):
        agent = dl.make_agent("pid", env, **gains)
        return -dl.rollout(agent, env, env.max_steps, num_envs=100).reward.sum(axis=0).mean()

    axes = np.geomspace(0.1, 100, 25), np.geomspace(0.1, 300, 25), np.geomspace(1e-3, 3, 25)
    grid = dict(zip(bad.param_names, map(np.ravel, np.meshgrid(*axes)), strict=True))
    best = float(np.nanmin(jax.lax.map(cost, grid)))
    rows = []
    for method, each in setups:
        episodes = 300 * each
        tuners = [dl.agents.ZeroOrder(bad, method, episodes=each, seed=seed) for seed in SEEDS]
        fused = [dl.train(t, env, episodes * env.max_steps, t.seed).agent for t in tuners]
        looped = [tune_in_a_loop(t, env, episodes, t.seed) for t in tuners]
        excess = [[cost(t.params) / best - 1 for t in tuned] for tuned in (fused, looped)]
        rows.append(
            [method, each, episodes, *(f"{np.median(e):+.1%} ({max(e):+.1%})" for e in excess)]
        )
    print(f"Cost at the start: {cost(bad.params):.3f}. The best of {25**3:,} gains: {best:.3f}.")
    print_table(["Method", "`episodes`", "In all", "`train`", "Script loop"], rows)


if __name__ == "__main__":
    dl.use_all_cores()
    for part in sys.argv[1:] or ["classic", "acrobot", "pid"]:
        {"classic": classic, "acrobot": acrobot, "pid": pid, "mujoco": mujoco}[part]()
