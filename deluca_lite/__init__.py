"""One interface for every controller, from PID to PPO, compiled with JAX."""

from deluca_lite import _importing
from deluca_lite._version import __version__

with _importing.collection_paused():
    from deluca_lite import agents, control, envs, nets, ope, report, rl, search
    from deluca_lite.control import linearize
    from deluca_lite.core.errors import DivergenceError, MismatchError
    from deluca_lite.core.keys import Random
    from deluca_lite.core.trajectory import Trajectory
    from deluca_lite.registry import load, make_agent, make_env
    from deluca_lite.report import read_returns
    from deluca_lite.run.cluster import join_cluster
    from deluca_lite.run.compare import Comparison, compare
    from deluca_lite.run.devices import use_all_cores
    from deluca_lite.run.evaluate import Evaluation, evaluate
    from deluca_lite.run.exchange import ProcessLostError
    from deluca_lite.run.rollout import rollout
    from deluca_lite.run.sweep import Sweep, sweep
    from deluca_lite.run.train import Run, train

__all__ = [
    "Comparison",
    "DivergenceError",
    "Evaluation",
    "MismatchError",
    "ProcessLostError",
    "Random",
    "Run",
    "Sweep",
    "Trajectory",
    "__version__",
    "agents",
    "compare",
    "control",
    "envs",
    "evaluate",
    "join_cluster",
    "linearize",
    "load",
    "make_agent",
    "make_env",
    "nets",
    "ope",
    "read_returns",
    "report",
    "rl",
    "rollout",
    "search",
    "sweep",
    "train",
    "use_all_cores",
]
