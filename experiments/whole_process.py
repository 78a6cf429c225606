"""Whole processes, from the command to a CartPole policy that scores 475, with peak memory.

Each trains for the least of a few budgets at which its 100 evaluation episodes average 475; only
that last process counts. Stable-Baselines3 has the RL Zoo's PPO settings. Last, the demo.

    python experiments/whole_process.py
"""

import compileall
import re
import statistics
import sys
import tempfile

from peers import HERE, print_table, python_for, run_process

BUDGETS = (10_000, 15_000, 20_000, 30_000, 50_000, 100_000, 200_000)
SEEDS = (100, 101, 102)
COMMAND = [sys.executable, "-m", "deluca_lite"]


def sb3(steps, seed):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    def falling(start):  # over the Zoo's 100,000 steps, however early this run stops
        return lambda remaining: start * max(1 - (1 - remaining) * steps / 100_000, 0)

    model = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed),
        n_steps=32,
        batch_size=256,
        gae_lambda=0.8,
        gamma=0.98,
        n_epochs=20,
        learning_rate=falling(0.001),
        clip_range=falling(0.2),
        seed=seed,
        device="cpu",
    ).learn(steps)
    print("mean return", evaluate_policy(model, make_vec_env("CartPole-v1", 100, seed + 8), 100)[0])


def until_solved(command_for):
    """The first budget that solves the task, and that process's figures."""
    for steps in BUDGETS:
        process = run_process(command_for(steps))
        if float(re.search(r"mean return ([\d.]+)", process.output)[1]) >= 475:
            return steps, process
    raise RuntimeError(f"{command_for(steps)} did not solve CartPole.")


def unoptimised(command):
    return ["env", "JAX_DISABLE_MOST_OPTIMIZATIONS=1", *command]


def measure(library, seed, folder):
    """For each row of the table, the budget and the process."""
    if library == "sb3":
        script = [python_for("sb3"), HERE / "whole_process.py"]
        return {"Stable-Baselines3, PPO": until_solved(lambda steps: [*script, steps, seed])}

    def command_for(steps):
        task = ["--env", "CartPole-v1", "--steps", steps, "--seed", seed]
        return [*COMMAND, "train", library, *task, "--out", f"{folder}/run", "--overwrite"]

    steps, first = until_solved(command_for)
    cache = f"{folder}/cache"
    _, second = (run_process(command_for(steps), cache) for _ in range(2))
    return {
        f"ours, {library}": (steps, first),
        f"ours, {library}, unoptimised": until_solved(lambda n: unoptimised(command_for(n))),
        f"ours, {library}, cached": (steps, second),
    }


def main():
    # pip compiled the peer's modules. Under PYTHONDONTWRITEBYTECODE, ours would compile each time.
    compileall.compile_dir(HERE.parent / "deluca_lite", quiet=1)
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        for seed in SEEDS:
            for library in ("sb3", "ars", "ppo"):
                for label, run in measure(library, seed, folder).items():
                    runs.setdefault(label, []).append(run)
        demo = "compare deep ars ppo lqr --env CartPole-v1 --steps 100k --seeds 10 --overwrite"
        demo = [*COMMAND, *demo.split(), "--out", f"{folder}/demo"]
        demos = [run_process(demo, f"{folder}/demo-cache") for _ in range(2)]

    rows, baseline = [], None
    for label, results in runs.items():
        steps = statistics.median(steps for steps, _ in results)
        seconds = statistics.median(process.seconds for _, process in results)
        memory = max(process.megabytes for _, process in results)
        baseline = baseline or seconds
        rows.append([label, f"{steps:,}", f"{seconds:.1f}", f"{baseline / seconds:.1f}×", memory])
    for label, process in zip(["`make demo`", "`make demo`, cached"], demos, strict=True):
        rows.append([label, "", f"{process.seconds:.1f}", "", process.megabytes])
    print_table(["Process", "Steps", "Seconds", "Speed-up", "Peak memory (MB)"], rows)


if __name__ == "__main__":
    sb3(*map(int, sys.argv[1:])) if sys.argv[1:] else main()
