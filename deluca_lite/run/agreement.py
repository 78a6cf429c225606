"""Checking that the processes of a cluster were given the same work, since their runs are mixed."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from deluca_lite._version import __version__
from deluca_lite.run import exchange
from deluca_lite.run.jobs import Job
from deluca_lite.run.resume import PARAMS, PARAMS_MARGIN, identity


def check_same_jax(process_id: int, wait_seconds: int) -> None:
    """Raise in every process, if they differ. Such processes can hang in their first exchange.

    So this goes through the coordinator's store, which JAX does not make public.
    """
    folder = "deluca_lite/jax/"
    try:
        from jax._src import distributed

        store: Any = distributed.global_state.client
        store.key_value_set(f"{folder}{process_id}", jax.__version__)
        store.wait_at_barrier(folder, 1000 * wait_seconds)
        listed = store.key_value_dir_get(folder)
    except AttributeError, ImportError, TypeError:
        return  # `check_same_work` still compares them
    versions = {int(key.removeprefix(folder)): version for key, version in listed}
    if differing := [number for number in versions if versions[number] != versions[0]]:
        other = min(differing)
        raise ValueError(
            f"Process {other} has JAX {versions[other]}, but process 0 has {versions[0]}. Install "
            "the same version for every process."
        )


def check_same_work(jobs: Sequence[Job], steps: int, episodes: int) -> None:
    """Raise in every process, if any differs from process 0."""
    if jax.process_count() == 1:
        return
    one_of_each = {job.label: job for job in jobs}
    work = {
        "versions": {"deluca_lite": __version__, "jax": jax.__version__},
        "jax_enable_x64": jax.config.values["jax_enable_x64"],
        "steps": steps,
        "episodes": episodes,
        "seeds": list(dict.fromkeys(job.seed for job in jobs)),
        "labels": list(one_of_each),
        "runs": {
            label: identity(job.first_agent(), job.described, job.seed)
            for label, job in one_of_each.items()
        },
    }
    writers = json.loads(exchange.from_writer("work", json.dumps(work).encode))
    difference = next(_differences(work, writers, ()), "")
    differing = exchange.gather("agreement", bool(difference))
    if any(differing):
        other = jax.process_index() if difference else differing.index(1)
        raise ValueError(
            f"Process {other} was given other work than process 0{difference}. Start every "
            "process with the same arguments, files and versions."
        )


def _differences(own: Any, writers: Any, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(own, dict) and isinstance(writers, dict) and own.keys() == writers.keys():
        for key in own:
            yield from _differences(own[key], writers[key], (*path, key))
    elif not _is_close(own, writers, PARAMS_MARGIN if path[-1:] == (PARAMS,) else 1e-12):
        name = " ".join(word for word in path if word not in ("runs", "settings"))
        yield f": its {name} is {own!r:.200}, not {writers!r:.200}"


def _is_close(own: Any, writers: Any, margin: float) -> bool:
    """Another machine may round a computed setting, such as a linearised model, differently."""
    if isinstance(own, list) and isinstance(writers, list) and len(own) == len(writers):
        return all(_is_close(*pair, margin) for pair in zip(own, writers, strict=True))
    if isinstance(own, float) and isinstance(writers, float):
        return repr(own) == repr(writers) or math.isclose(
            own, writers, rel_tol=1e-5, abs_tol=margin
        )
    return bool(own == writers)
