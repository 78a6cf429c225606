"""Which devices take part in a piece of work."""

import contextlib
import functools
import math
import os
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from deluca_lite.core import cgroups, sharding
from deluca_lite.core.settings import whole_number
from deluca_lite.core.tracing import EAGER, PyTree, current_trace

# With less than this for each, handing the work to several devices costs more than it saves.
_FEWEST_ENVS, _FEWEST_STEPS = 8, 2**14
FEWEST_IN_A_ROUND = 2**17
"""The same where devices meet after each round of steps, or episodes may end early."""
_FEWEST_ROWS, _FEWEST_PRODUCTS = 64, 2**20
"""And where they meet after each minibatch: its rows, and those times the params."""


def use_all_cores(count: int | None = None) -> None:
    """Make each CPU core a JAX device, so that the drivers spread their work over them.

    Call it before anything is computed. Where there are GPUs, those are used instead.

    Args:
        count: How many devices. By default, the cores that this process may run on, or as many as
            its container's CPU limit allows.
    """
    count = available_cores() if count is None else whole_number("count", count, 1)
    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError:
        raise RuntimeError(
            f"JAX has started already, with {jax.local_device_count()} device(s). Call "
            "use_all_cores() right after the imports, before any env or agent is made."
        ) from None


def available_cores() -> int:
    return math.ceil(min(os.process_cpu_count() or 1, cgroups.core_limit()))


def mesh_for(items: int) -> Mesh:
    """The devices that `items` runs spread over. In a cluster every process takes part."""
    count = None if jax.process_count() > 1 else items
    return _mesh(tuple(jax.devices()[:count]))


def local_mesh(envs: int, length: int, fewest_steps: int = _FEWEST_STEPS) -> Mesh | None:
    """The devices of this process that share `length` steps in `envs` envs, or None for one."""
    return _even_shares(envs, min(envs // _FEWEST_ENVS, envs * length // fewest_steps))


def gradient_mesh(rows: int, params: int) -> Mesh | None:
    """The CPU devices that share a minibatch, or None. When that pays on GPUs is not measured."""
    if jax.default_backend() != "cpu":
        return None
    return _even_shares(rows, min(rows // _FEWEST_ROWS, rows * params // _FEWEST_PRODUCTS))


def _even_shares(items: int, most: int) -> Mesh | None:
    devices = jax.local_devices()[:most]
    if len(devices) < 2 or current_trace() != EAGER or _user_has_set_a_mesh():
        return None
    count = max(n for n in range(1, len(devices) + 1) if items % n == 0)
    return _mesh(tuple(devices[:count])) if count > 1 else None


def _user_has_set_a_mesh() -> bool:
    """JAX then allows no other in a program, and the user's arrays lie on that one."""
    return not jax.sharding.get_abstract_mesh().empty


def lies_on_explicit_mesh(tree: PyTree) -> bool:
    """As params do that were trained under one. JAX refuses them in a `spread` of ours."""
    shardings = (getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(tree))
    return any(isinstance(each, NamedSharding) and each.mesh.explicit_axes for each in shardings)


def without_users_mesh() -> contextlib.AbstractContextManager[None]:
    """For work whose arrays come from the host and return to it, and so can use our own mesh."""
    return jax.set_mesh(None) if _user_has_set_a_mesh() else contextlib.nullcontext()


@functools.cache
def _mesh(devices: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(devices), (sharding.AXIS,))


def put(tree: PyTree, mesh: Mesh) -> PyTree:
    """Host arrays, which are the same in every process, shared out along their leading axis."""
    shared = _by_rows(mesh)
    if jax.process_count() == 1:
        return jax.device_put(tree, shared)
    return jax.tree.map(
        lambda leaf: jax.make_array_from_callback(leaf.shape, shared, leaf.__getitem__), tree
    )


def as_if_put(shapes: PyTree, mesh: Mesh) -> PyTree:
    """Stand-ins for arrays from `put`, to compile for before those exist."""
    shared = _by_rows(mesh)
    return jax.tree.map(lambda leaf: leaf.update(sharding=shared), shapes)


def _by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(sharding.AXIS))
