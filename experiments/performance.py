"""Runs the speed benchmarks, and writes their tables and plot into docs/performance.md.

They run on the CPU, and the peers are installed on first use. Run nothing else meanwhile.

    python experiments/performance.py [BENCHMARK ...]
"""

import os
import re
import subprocess
import sys

from matplotlib.figure import Figure
from peers import HERE

from deluca_lite.report.figures import line_style, restyle

BENCHMARKS = [
    "rollout_speed",
    "loop_speed",
    "search_speed",
    "ppo_speed",
    "whole_process",
    "scaling",
]
PAGE = HERE.parent / "docs" / "performance.md"


def plot_rollouts(table):
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    env_ids = list(dict.fromkeys(row[0] for row in rows))
    figure = Figure(figsize=(2.4 * len(env_ids), 3.2), layout="constrained")
    axes = figure.subplots(1, len(env_ids), sharey=True, squeeze=False)[0]
    for ax, env_id in zip(axes, env_ids, strict=True):
        own = [row for row in rows if row[0] == env_id]
        counts = [int(row[1]) for row in own]
        for index, name in enumerate(header[2:-2]):
            rates = [1e6 * float(row[2 + index]) for row in own]
            restyle(ax).loglog(counts, rates, marker="o", ms=3, label=name, **line_style(index))
        ax.set_xticks(counts, map(str, counts))
        ax.tick_params(which="minor", bottom=False)
        ax.set(xlabel="Envs")
        ax.set_title(env_id, fontsize="medium")
    axes[0].set_ylabel("Steps a second")
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    figure.savefig(PAGE.with_name("images") / "performance.png", dpi=110)


def main(names):
    for name in names:
        command, on_cpu = [sys.executable, HERE / f"{name}.py"], {"JAX_PLATFORMS": "cpu"}
        output = subprocess.check_output(command, text=True, env=os.environ | on_cpu)
        table = [line for line in output.splitlines() if line.startswith("|")]
        print(*table, sep="\n", flush=True)
        before, _, after = re.split(f"<!-- /?{name} -->", PAGE.read_text(encoding="utf-8"))
        section = "\n".join([f"<!-- {name} -->", *table, f"<!-- /{name} -->"])
        PAGE.write_text(before + section + after, encoding="utf-8")
        if name == "rollout_speed":
            plot_rollouts(table)


if __name__ == "__main__":
    main(sys.argv[1:] or BENCHMARKS)
