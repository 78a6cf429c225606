"""Preallocated stores for what is fed to an agent until `update()` learns from it.

A write does nothing where its `when` is false, and its cost does not depend on the buffer's size.
In a Python loop the arrays are NumPy's and are written in place; in a trace they are JAX's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import tree_leaves

from deluca_lite.core.schedules import Episodes, Schedule, Steps, Trials
from deluca_lite.core.tracing import PyTree, float_dtype, select, zeros_like
from deluca_lite.core.trajectory import Batch, Outcomes

Learn = Callable[[Any, Any], Any]
"""`learn(carry, experience)` gives the next carry."""


def _put(store: PyTree, index: Any, value: PyTree, when: Any) -> PyTree:
    if type(when) is np.bool_:
        if when and index >= 0:
            for array, item in zip(tree_leaves(store), tree_leaves(value), strict=True):
                array[index] = item
        return store
    when &= index >= 0

    def write(array: jax.Array, item: Any) -> jax.Array:
        return array.at[jnp.where(when, index, len(array))].set(item, mode="drop")

    return jax.tree.map(write, store, value)


def fold_into_columns(rows: Batch, schedule: Steps) -> Batch:
    """One stream of steps as a batch whose columns are consecutive stretches of it."""
    shape = (schedule.num_envs, schedule.horizon)
    batch = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]).swapaxes(0, 1), rows)
    return batch._replace(valid=jnp.ones(shape[::-1], bool))


class StepBuffer(NamedTuple):
    """The steps fed so far, for the `Steps` and `Episodes` schedules."""

    rows: Batch
    filled: Any

    def is_full(self) -> jax.Array:
        return self.filled >= len(self.rows.reward)

    def append(self, step: Batch, when: jax.Array) -> Self:
        rows = _put(self.rows, self.filled, step, when)
        return type(self)(rows, select(when, self.filled + 1, self.filled))

    def amend_last(self, when: Any, **fields: Any) -> Self:
        """Rewrite some fields of the last step."""
        if when is np.False_:
            return self
        old = {name: getattr(self.rows, name) for name in fields}
        return self._replace(rows=self.rows._replace(**_put(old, self.filled - 1, fields, when)))

    def drop_unfinished(self) -> Self:
        if not isinstance(self.filled, np.ndarray):
            return self._keep(0, self._finished())
        stop = np.flatnonzero(self._endings()).max(initial=-1) + 1
        for column in tree_leaves(self.rows):
            column[stop : self.filled] = 0
        return self._replace(filled=stop)

    def is_ready(self, schedule: Any) -> jax.Array:
        if isinstance(schedule, Steps):
            return self.filled >= schedule.size
        return self._endings().sum() >= schedule.count

    def consume(
        self, schedule: Any, learn: Learn, carry: Any, mid_episode: Any
    ) -> tuple[Self, Any]:
        """Pass all that is ready to `learn`, and keep the rest."""
        progress = jnp.zeros((), float_dtype())
        if isinstance(schedule, Episodes):
            used = self._finished()
            valid = jnp.arange(schedule.capacity) < used
            rows = select(valid, self.rows, zeros_like(self.rows))._replace(valid=valid)
            batch = jax.tree.map(lambda x: x[:, None], rows)
            carry = learn(carry, batch._replace(progress=progress))
        else:
            size = schedule.size

            def learn_next(index: jax.Array, carry: Any) -> Any:
                rows = jax.tree.map(
                    lambda x: jax.lax.dynamic_slice_in_dim(x, index * size, size), self.rows
                )
                return learn(carry, fold_into_columns(rows, schedule)._replace(progress=progress))

            carry = jax.lax.fori_loop(jnp.int32(0), self.filled // size, learn_next, carry)
            used = self.filled // size * size
        return self._keep(used, self.filled), carry

    def _endings(self) -> Any:
        """Whether each step ended an episode. A Python loop looks only at those it has filled."""
        stop = self.filled if isinstance(self.filled, np.ndarray) else None
        return self.rows.terminated[:stop] | self.rows.truncated[:stop]

    def _finished(self) -> jax.Array:
        """The number of steps up to the last ending."""
        done = self.rows.done
        return jnp.max(jnp.where(done, jnp.arange(1, len(done) + 1, dtype=jnp.int32), 0))

    def _keep(self, start: Any, stop: jax.Array) -> Self:
        kept = jnp.arange(len(self.rows.reward)) < stop - start
        moved = jax.tree.map(lambda x: jnp.roll(x, -start, axis=0), self.rows)
        return self._replace(rows=select(kept, moved, zeros_like(moved)), filled=stop - start)


class TrialBuffer(NamedTuple):
    """The returns of a generation's candidates, for the `Trials` schedule.

    It never fills: until `update()` is called, further episodes try the candidates again.
    """

    totals: jax.Array
    memory: PyTree
    finished: jax.Array
    running: jax.Array
    spoiled: Any
    """Whether some of the running episode was not the current candidate's doing."""

    @property
    def candidate(self) -> jax.Array:
        return self.finished % len(self.totals)

    def add(self, reward: Any, when: Any) -> Self:
        return self._replace(running=select(when, self.running + reward, self.running))

    def spoil(self, when: Any) -> Self:
        return self._replace(spoiled=self.spoiled | when)

    def close(self, memory: PyTree, when: Any) -> Self:
        """End the running episode."""
        counts = when & ~self.spoiled
        total = self.totals[self.candidate] + self.running
        return self._replace(
            totals=_put(self.totals, self.candidate, total, counts),
            memory=jax.tree.map(
                lambda store, last: _put(store, self.finished % len(store), last, counts),
                self.memory,
                memory,
            ),
            finished=select(counts, self.finished + 1, self.finished),
            running=select(when, self.running.dtype.type(0), self.running),
            spoiled=self.spoiled & ~when,
        )

    def drop_unfinished(self) -> Self:
        return self._replace(running=self.running.dtype.type(0), spoiled=np.False_)

    def is_ready(self, schedule: Any) -> jax.Array:
        return self.finished >= schedule.count

    def consume(
        self, schedule: Any, learn: Learn, carry: Any, mid_episode: Any
    ) -> tuple[Self, Any]:
        size = schedule.population
        tries = (self.finished - jnp.arange(size) + size - 1) // size
        memory = jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), self.memory)
        outcomes = Outcomes(self.totals / tries.astype(self.totals.dtype), memory)
        return zeros_like(self)._replace(spoiled=mid_episode), learn(carry, outcomes)


def empty_buffer(schedule: Schedule, step: Batch, memory: PyTree) -> StepBuffer | TrialBuffer:
    """The buffer for `schedule`, given an example of a step and of the agent's memory."""
    none = jnp.zeros((), jnp.int32)
    if isinstance(schedule, Trials):
        totals = jnp.zeros(schedule.population, float_dtype())
        memories = zeros_like(memory, schedule.count)
        return TrialBuffer(totals, memories, none, totals[0], jnp.asarray(False))
    return StepBuffer(zeros_like(step, schedule.capacity), none)
