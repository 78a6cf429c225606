"""Training on our envs, a compiled chunk at a time, for one run or a vmapped batch of runs."""

import math
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.flatten_util import ravel_pytree

from deluca_lite.agents.learning.neural import NeuralAgent
from deluca_lite.core import keys, lifecycle, memory
from deluca_lite.core.compiling import SHORT_GRAPHS, HastyJit, TunedJit, compile_ahead, unhoisted
from deluca_lite.core.schedules import Steps
from deluca_lite.core.tracing import (
    PyTree,
    any_in_batch,
    batched_as,
    float_dtype,
    is_float,
    select,
    zeros_like,
)
from deluca_lite.core.trajectory import Outcomes
from deluca_lite.run import devices, fused
from deluca_lite.run.pacing import MOST_STEPS, Budget, Pace
from deluca_lite.run.progress import CHUNK_STEPS, Chunk, schedule_of
from deluca_lite.run.rounds import NEVER, Carry, Endings, Round, collect, envs_at_once, round_shape

_FEWEST_PRODUCTS_ALONE = 2**21
"""With fewer minibatch rows times params, runs learn faster side by side."""

_LONG_ROUND = 16
"""Steps that, with a network's update, outweigh computing an env's constants again each round."""


def first_carry(agent: Any, env: Any, params: PyTree, learner: PyTree, first_keys: Any) -> Carry:
    data, key = first_keys[0], keys.wrap(first_keys[1])
    schedule = schedule_of(agent)
    workers = None
    if isinstance(schedule, Steps):
        workers = fused.start_workers(agent, params, env, key, schedule.num_envs)
    return Carry(params, learner, data, workers)


def working_size(agent: Any, env: Any) -> int:
    """About how many bytes a run needs, without allocating them."""
    state = agent._params(), agent._state.learner
    envs, kept = envs_at_once(schedule_of(agent)), memory.size_of(agent)
    if envs * env.max_steps < 2**20 and kept * envs < 2**26:  # not worth a trace
        each = memory.size_of((env._state, agent._state.live.memory))
        return 4 * kept + 8 * (memory.size_of(agent._state.buffer) + envs * each) + 2**24
    experience = _first_round.eval_shape(agent._pure(), env._pure(), *state)
    return 4 * kept + 8 * memory.size_of(experience)


@jax.jit
def _first_round(agent: Any, env: Any, params: PyTree, learner: PyTree) -> Round:
    carry = first_carry(agent, env, params, learner, keys.first_keys(0, "train"))
    return collect(agent, env, carry, keys.wrap(carry.key))


def run_chunk(
    agent: Any, env: Any, carry: Carry, budget: Budget, mesh: Any = None, in_turn: bool = False
) -> tuple[Carry, Any]:
    """Collect, then learn, until a pause, the end of the budget or a divergence.

    With `in_turn`, vmapped runs collect together but learn one after another.
    """
    schedule = schedule_of(agent)
    slots = schedule.size if isinstance(schedule, Steps) else schedule.count
    countable = MOST_STEPS // math.prod(round_shape(schedule, env))
    rounds = max(min(CHUNK_STEPS // slots, 256, countable), 1)

    def is_active(used: jax.Array, failed_at: jax.Array) -> jax.Array:
        return (used < budget.left) & (failed_at == NEVER)

    def goes_on(loop: Any) -> jax.Array:
        _, index, used, failed_at, _ = loop
        return (index < rounds) & any_in_batch(
            is_active(used, failed_at) & (used < budget.pause_after)
        )

    def run_round(loop: Any) -> Any:
        carry, index, used, failed_at, log = loop
        active = is_active(used, failed_at)
        data, key = keys.advance(carry.key)
        collect_key, learn_key = keys.split(key)
        experience, workers, endings, cost, failure = collect(agent, env, carry, collect_key, mesh)
        left = jnp.where(active, budget.left - used, 0)
        learned = carry.params, carry.learner
        if agent.learns:
            if not isinstance(experience, Outcomes):
                progress = budget.progress + budget.progress_per_step * used.astype(float_dtype())
                experience = experience._replace(progress=progress)
            learned = _learn_if(cost <= left, agent, learned, experience, learn_key, in_turn)
            failure = jnp.minimum(failure, jnp.where(_is_finite(learned[0]), NEVER, cost))
            if workers is not None:
                workers = fused.with_new_starts(agent, learned[0], env, workers)
        counted = (endings.at > 0) & (endings.at <= left) & (endings.at < failure)
        endings = endings._replace(at=jnp.where(counted, used + endings.at, 0))
        return (
            Carry(*learned, data, workers),
            index + 1,
            used + jnp.minimum(cost, left),
            jnp.where(failure <= left, used + failure, failed_at),
            jax.tree.map(lambda whole, part: whole.at[index].set(part), log, endings),
        )

    zero = jnp.zeros((), jnp.int32)
    log = zeros_like(Endings(jnp.zeros((), float_dtype()), zero, zero), rounds, slots)
    tally = batched_as((zero, NEVER, log), carry.key)
    carry, _, used, *rest = jax.lax.while_loop(goes_on, run_round, (carry, zero, *tally))
    is_long = _trains_networks(agent) and slots >= _LONG_ROUND
    return carry, [unhoisted(used) if is_long else used, *rest]


def _is_finite(params: PyTree) -> jax.Array:
    """`all_finite` as one sum, where it would take a few kernels for each leaf."""
    floats = [leaf for leaf in jax.tree.leaves(params) if is_float(leaf)]
    return (0 * ravel_pytree(floats)[0]).sum() == 0


def _learn_if(
    fits: jax.Array, agent: Any, old: Any, experience: Any, key: jax.Array, in_turn: bool
) -> Any:
    update = sequential_vmap(lifecycle.learn) if in_turn else lifecycle.learn

    def learn(_: Any, old: Any) -> Any:
        params, learner = old
        return update(agent, params, learner, experience, key)[:2]

    if not isinstance(agent._schedule, Steps):
        return select(fits, learn(0, old), old)
    # Here all the live runs of a batch are in step. A loop of one turn or none updates a replay
    # ring in place, where a select would copy it.
    return jax.lax.fori_loop(jnp.int32(0), any_in_batch(fits).astype(jnp.int32), learn, old)


def read_report(report: Any, spent: int) -> Chunk:
    """One run's part of a fetched report, with steps counted from the start of training."""
    used, failed_at, (returns, lengths, at) = report
    slots = np.flatnonzero(at != 0)  # NumPy searches booleans several times as fast
    slots = slots[np.argsort(at.take(slots))]
    return Chunk(
        steps=spent + int(used),
        returns=returns.take(slots).astype(np.float64),
        lengths=lengths.take(slots).astype(np.int64),
        ended_at=spent + at.take(slots).astype(np.int64),
        failed_at=None if failed_at == NEVER else spent + int(failed_at),
    )


def _trains_networks(agent: Any) -> bool:
    return isinstance(agent, NeuralAgent) and agent.learns


def _gradient_mesh(agent: Any) -> Any:
    if not _trains_networks(agent):
        return None
    return devices.gradient_mesh(agent._minibatch_size(), _param_count(agent))


def learns_faster_in_turn(agent: Any) -> bool:
    """A CPU's cache holds one run's activations, but not many. A replay ring would be copied."""
    if not isinstance(agent, NeuralAgent) or agent._has_replay or jax.default_backend() != "cpu":
        return False
    return agent._minibatch_size() * _param_count(agent) >= _FEWEST_PRODUCTS_ALONE


def _param_count(agent: Any) -> int:
    return sum(map(np.size, jax.tree.leaves(agent._params())))


_first_carry = HastyJit(first_carry)
_run_chunk = TunedJit(run_chunk, SHORT_GRAPHS, static_argnums=4)


class FusedTrainer:
    """One training run on one of our envs. With `steady`, the clock never sets a chunk."""

    def __init__(self, agent: Any, env: Any, steps: int, seed: Any, steady: bool) -> None:
        memory.require(working_size(agent, env), f"Training {type(agent).__name__}", memory.SMALLER)
        self._agent, self._env, self._pace = agent._pure(), env._pure(), Pace(agent, steps, steady)
        self._first_keys = keys.first_keys(seed, "train")
        schedule = schedule_of(agent)
        self._run_chunk = _run_chunk.for_batch(envs_at_once(schedule))
        self._mesh = devices.local_mesh(*round_shape(schedule, env), devices.FEWEST_IN_A_ROUND)
        gradient_mesh = _gradient_mesh(agent)
        if gradient_mesh and self._mesh in (None, gradient_mesh):  # a program has only one
            self._agent = self._agent._learning_on(gradient_mesh)
        self._is_spread = bool(self._mesh or gradient_mesh)
        if jax.default_backend() != "cpu":  # else each chunk would send every setting again
            self._agent, self._env = jax.device_put((self._agent, self._env))

    def begin_compiling(self, params: PyTree, learner: PyTree) -> None:
        """Returns once Python's part is done, while XLA goes on in other threads."""
        arguments = (self._agent, self._env, params, learner, self._first_keys)
        carry, left = _first_carry.eval_shape(*arguments), self._pace.budget(0)
        if compile_ahead(self._run_chunk, self._agent, self._env, carry, left, self._mesh):
            compile_ahead(_first_carry, *arguments)

    def start(self, params: PyTree, learner: PyTree, spent: int) -> Carry:
        self.begin_compiling(params, learner)
        return _first_carry(self._agent, self._env, params, learner, self._first_keys)

    def advance(self, carry: Carry, spent: int) -> tuple[Carry, Chunk]:
        left, start = self._pace.budget(spent), time.perf_counter()
        carry, report = self._run_chunk(self._agent, self._env, carry, left, self._mesh)
        if self._is_spread:  # the trained agent must not stay tied to these devices
            carry = jax.device_put(memory.read_back(carry))
        chunk = read_report(memory.read_back(report), spent)
        self._pace.record(chunk.steps - spent, time.perf_counter() - start)
        return carry, chunk
