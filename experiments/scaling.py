"""How time and memory grow with devices, seeds, steps and envs, after compilation, on CartPole.

python experiments/scaling.py
"""

import sys

from peers import HERE, Worker, alternate, at_once, print_table, run_process, serve

# For each row: the task and its size on both sides, as (kind, agent, devices, steps, count).
PAIRS = {
    "16 seeds of PPO: 1 device, then 2": [("compare", "ppo", d, 30_000, 16) for d in (1, 2)],
    "16 seeds of ARS: 1 device, then 2": [("compare", "ars", d, 2_000_000, 16) for d in (1, 2)],
    "ARS 10 times as long: 1 device, then 2": [
        ("compare", "ars", d, 20_000_000, 16) for d in (1, 2)
    ],
    "10 seeds of Deep: 10 `train` calls, then 1 `compare`": [
        (kind, "deep", 2, 300_000, 10) for kind in ("singly", "compare")
    ],
    "Deep: 1M steps, then 10M": [("singly", "deep", 2, steps, 1) for steps in (10**6, 10**7)],
    "Deep: 10 seeds, then 100": [("compare", "deep", 2, 100_000, n) for n in (10, 100)],
    "`rollout`: 400 envs, then 4,000": [("rollout", "deep", 2, 1000, n) for n in (400, 4000)],
    "`rollout`: 4,000 envs, then 40,000": [("rollout", "deep", 2, 1000, n) for n in (4000, 40_000)],
}


def task(kind, name, devices, steps, count):
    import jax

    import deluca_lite as dl

    dl.use_all_cores(devices)
    env = dl.make_env("CartPole-v1")
    agent = dl.make_agent(name, env)

    def work(seed):
        seeds = range(seed * count, (seed + 1) * count)
        if kind == "compare":
            dl.compare([agent], env, steps, seeds, progress=False)
        elif kind == "rollout":
            jax.block_until_ready(dl.rollout(agent, env, steps, count, seed))
        else:
            for one in seeds:
                run = dl.train(agent.replace(seed=one), env, steps, one, progress=False)
                dl.evaluate(run.agent, env, seed=one)
        return 1

    return work


def serve_in_halves(kind, name, devices, steps, count):
    """The same seeds in two processes that never meet: what the machine's second core can give."""
    half = Worker("scaling.py", ["worker", kind, name, devices, steps, count // 2])
    with at_once(half, 2) as work:
        serve(lambda seed: sum(work(seed)) / 2)


def times(first, second):
    first, second = 1 / first.rate, 1 / second.rate
    return f"{first:.3g}, {second:.3g}", f"{second / first:.2f}"


def main():
    rows = []
    for label, pair in PAIRS.items():
        workers = {str(s): Worker("scaling.py", ["worker", *s]) for s in pair}
        if "1 device" in label:
            workers["halves"] = Worker("scaling.py", ["halves", *pair[0]])
        # The second core comes and goes on a shared machine, so those rows take more rounds.
        first, second, *halves = alternate(workers, 21 if "halves" in workers else 7).values()
        compiling = f"{first.compile_seconds:.1f}, {second.compile_seconds:.1f}"
        memory = ""
        if "10M" in label:
            commands = [[sys.executable, HERE / "scaling.py", "worker", *side] for side in pair]
            memory = ", ".join(str(run_process(command).megabytes) for command in commands)
        rows.append([label, *times(first, second), compiling, memory])
        if halves:
            rows.append(["… then 2 separate processes", *times(first, *halves), "", ""])
    print_table(["Change", "Seconds", "Second over first", "Compile (s)", "Peak memory (MB)"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["worker"]:
        serve(task(*sys.argv[2:4], *map(int, sys.argv[4:])))
    elif sys.argv[1:2] == ["halves"]:
        serve_in_halves(*sys.argv[2:4], *map(int, sys.argv[4:]))
    else:
        main()
