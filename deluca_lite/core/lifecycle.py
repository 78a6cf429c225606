"""The pure transitions behind an agent's `__call__`, `feed` and `update`.

`agent` here is an agent without its state: only its settings and pure methods are used. Nothing
can raise on a traced value, so a transition that meets bad input changes nothing and sets a
fault among the flags.

In a Python loop `judge`, `record` and `prepare_update` run on NumPy values, which takes a fraction
of the time that one dispatch to JAX would.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite.core import keys, spaces
from deluca_lite.core.authoring import tracing_hint
from deluca_lite.core.buffers import StepBuffer, TrialBuffer, empty_buffer
from deluca_lite.core.compiling import HastyJit
from deluca_lite.core.schedules import Episodes, Steps, Trials
from deluca_lite.core.tracing import (
    PyTree,
    all_finite,
    cast_like,
    float_dtype,
    has_key_dtype,
    is_float,
    select,
    strongly_typed,
    zeros_like,
)
from deluca_lite.core.trajectory import Batch, Decision

# The flags, in one word. LAST_IS_OPEN: the buffer's last step was the last one fed, and its
# episode goes on.
ACTED, EXPLORED, IN_EPISODE, BARE_FEED, LAST_IS_OPEN, HAS_LEARNED, READY = (
    1 << n for n in range(7)
)
NO_ACTION, BAD_OBS, BAD_REWARD, BAD_ACTION, OVERFLOW, DIVERGED = (1 << n for n in range(8, 14))
FAULTS = NO_ACTION | BAD_OBS | BAD_REWARD | BAD_ACTION | OVERFLOW | DIVERGED


class Pending(NamedTuple):
    """The half of a step that waits for `feed`."""

    obs: PyTree
    action: PyTree
    log_prob: jax.Array
    extras: PyTree


class Live(NamedTuple):
    """The small state that changes at every step of a script loop."""

    key: jax.Array
    flags: Any
    memory: PyTree
    pending: Pending | None


class State(NamedTuple):
    params: PyTree
    learner: PyTree
    live: Live
    buffer: Any


class Verdict(NamedTuple):
    """What becomes of a step that is fed."""

    flags: Any
    sound: Any
    kept: Any
    skipped: Any
    ends: Any
    completes_last: Any
    """The step before was a bare feed, and gets this one's observation as its next."""
    cuts_last: Any
    """No return may be carried across a step that is not kept."""


def _has(flags: Any, flag: int) -> Any:
    return flags & flag != 0


def _flag(flag: int, when: Any) -> Any:
    return when.astype(np.int32) * flag


def first_memory(agent: Any, params: PyTree) -> PyTree:
    with tracing_hint(agent):
        return strongly_typed(agent.init_memory(params))


def draw_noise(agent: Any, key: jax.Array, shape: tuple[int, ...] = ()) -> PyTree:
    with tracing_hint(agent):
        return agent.noise(key, shape)


def decide(
    agent: Any, params: PyTree, memory: PyTree, obs: PyTree, noise: PyTree, explore: bool
) -> Decision:
    """`agent.act`, with its result checked and in fixed dtypes."""
    with tracing_hint(agent):
        decision = agent.act(params, memory, obs, noise, explore)
    name = type(agent).__name__
    if not isinstance(decision, Decision):
        raise TypeError(f"{name}.act returned {decision!r}; expected Decision(action, ...).")
    log_prob = jnp.asarray(0.0 if decision.log_prob is None else decision.log_prob, float_dtype())
    if log_prob.size != 1:
        raise ValueError(
            f"{name}.act gave a log_prob of shape {log_prob.shape}; expected one value. Sum it "
            "over the action's entries."
        )
    action = spaces.to_jax(agent.action_space, decision.action, "action")
    if _floats(decision.action) > _floats(action):  # the cast would turn NaN into a valid integer
        log_prob = jnp.where(all_finite(decision.action), log_prob, jnp.nan)
    return Decision(
        action,
        cast_like(decision.memory, memory, f"The memory from {name}.act"),
        log_prob.reshape(()),
        strongly_typed(decision.extras),
    )


def _floats(tree: PyTree) -> int:
    return sum(map(is_float, jax.tree.leaves(tree)))


def adapt(agent: Any, params: PyTree, memory: PyTree, reward: jax.Array) -> PyTree:
    with tracing_hint(agent):
        adapted = agent.adapt(params, memory, reward)
    return cast_like(adapted, memory, f"The memory from {type(agent).__name__}.adapt")


def learn(
    agent: Any, params: PyTree, learner: PyTree, experience: Any, key: jax.Array
) -> tuple[PyTree, PyTree, dict[str, jax.Array]]:
    """`agent.learn`, with its result checked and in fixed dtypes."""
    with tracing_hint(agent):
        result = agent.learn(params, learner, experience, key)
    source = f"from {type(agent).__name__}.learn"
    if not isinstance(result, tuple) or len(result) != 3:
        raise TypeError(f"Got {result!r} {source}; expected (params, learner, metrics).")
    new_params, new_learner, metrics = result
    return (
        cast_like(new_params, params, f"The params {source}"),
        cast_like(new_learner, learner, f"The learner state {source}"),
        strongly_typed(dict(metrics)),
    )


@HastyJit
def fresh_state(agent: Any, first_keys: jax.Array, params: PyTree) -> State:
    """A new agent's state, from the raw data of two keys. `params` are drawn unless given."""
    data, key = first_keys[0], keys.wrap(first_keys[1])
    params_key, learner_key = keys.split(key)
    with tracing_hint(agent):
        params = strongly_typed(agent.init(params_key) if params is None else params)
    memory = first_memory(agent, params)
    live = Live(data, jnp.zeros((), jnp.int32), memory, None)
    schedule = agent._schedule
    if schedule is None:
        return State(params, None, live, None)
    step = None
    if isinstance(schedule, Trials):
        _refuse_keys(agent, memory, "memory")
    if isinstance(schedule, Steps | Episodes):
        obs = spaces.example(agent.observation_space)
        noise = draw_noise(agent, key)
        # `obs` goes in as a tracer, since zeros need not lie in the space.
        decision = jax.eval_shape(lambda obs: decide(agent, params, memory, obs, noise, True), obs)
        _refuse_keys(agent, decision.extras, "extras")
        pending = zeros_like(Pending(obs, decision.action, decision.log_prob, decision.extras))
        live = live._replace(pending=pending)
        step = _step(pending, pending.log_prob, obs, jnp.asarray(False), jnp.asarray(False))
    with tracing_hint(agent):
        learner = strongly_typed(agent.init_learner(params, learner_key))
    return State(params, learner, live, empty_buffer(schedule, step, memory))  # type: ignore[arg-type]


def _refuse_keys(agent: Any, kept: PyTree, name: str) -> None:
    if any(map(has_key_dtype, jax.tree.leaves(kept))):
        raise TypeError(
            f"{type(agent).__name__} has a PRNG key in its {name}, which its buffer cannot hold. "
            "Keep jax.random.key_data(key) there."
        )


def _step(pending: Any, reward: Any, next_obs: PyTree, terminated: Any, truncated: Any) -> Batch:
    obs, action, log_prob, extras = pending
    next_obs = obs if next_obs is None else next_obs
    return Batch(obs, action, reward, next_obs, terminated, truncated, log_prob, extras)


def _acting_params(agent: Any, params: PyTree, trial: Any) -> PyTree:
    """`trial` is None, or the learner and the index of the candidate to try."""
    return params if trial is None else agent.candidate(params, *trial)


def trial_of(state: State) -> Any:
    is_search = isinstance(state.buffer, TrialBuffer)
    return (state.learner, state.buffer.candidate) if is_search else None


def call(
    agent: Any, params: PyTree, trial: Any, live: Live, obs: PyTree, explore: bool
) -> tuple[PyTree, Live]:
    params = _acting_params(agent, params, trial)
    data, key = keys.count_on(live.key)
    memory = select(_has(live.flags, IN_EPISODE), live.memory, first_memory(agent, params))
    action, memory, log_prob, extras = decide(
        agent, params, memory, obs, draw_noise(agent, key), explore
    )
    fault = _flag(BAD_ACTION, jnp.isnan(log_prob) | ~all_finite(action))
    fault |= _flag(BAD_OBS, ~all_finite(obs))
    if (pending := live.pending) is not None:
        pending = Pending(obs, action, log_prob, extras if explore else pending.extras)
    flags = live.flags & ~EXPLORED | (ACTED | IN_EPISODE | EXPLORED * explore)
    refused = live._replace(flags=live.flags | fault)
    return action, select(fault == 0, Live(data, flags, memory, pending), refused)


def judge(flags: Any, facts: tuple[Any, ...], can_retry: bool) -> Verdict:
    """A Python loop can feed a refused step again. A trace runs on, so there its ending counts."""
    bad_reward, bad_obs, full, done, bare = facts
    explored, is_open = _has(flags, EXPLORED), _has(flags, LAST_IS_OPEN)
    fault = _flag(BAD_REWARD, bad_reward) | _flag(BAD_OBS, bad_obs)
    fault |= _flag(NO_ACTION, ~_has(flags, ACTED)) | _flag(OVERFLOW, explored & full)
    sound = fault == 0
    passed, kept = sound if can_retry else np.True_, sound & explored
    skipped = passed & ~kept
    after = flags & ~(ACTED | BARE_FEED | LAST_IS_OPEN | _flag(IN_EPISODE, done))
    after |= _flag(BARE_FEED, bare & ~done) | _flag(LAST_IS_OPEN, kept & ~done)
    after = select(passed, after, flags) | fault
    completes_last = sound & is_open & _has(flags, BARE_FEED)
    return Verdict(after, sound, kept, skipped, passed & done, completes_last, skipped & is_open)


@jax.jit
def _adapt(agent: Any, params: PyTree, trial: Any, flags: Any, memory: PyTree, reward: Any) -> Any:
    params = select(_has(flags, EXPLORED), _acting_params(agent, params, trial), params)
    return adapt(agent, params, memory, reward)


def record(agent: Any, state: State, outcome: Any, verdict: Verdict) -> tuple[Live, Any]:
    """Carry out the verdict on `(reward, next_obs, terminated, truncated)`."""
    (key, flags, memory, pending), buffer, reward = state.live, state.buffer, outcome[0]
    if agent._adapts():
        adapted = _adapt(agent._pure(), state.params, trial_of(state), flags, memory, reward)
        memory = select(verdict.sound, adapted, memory)
    if isinstance(buffer, StepBuffer):
        step = _step(pending, *outcome)
        buffer = buffer.amend_last(verdict.completes_last, next_obs=step.obs)
        buffer = buffer.amend_last(verdict.cuts_last, truncated=True).append(step, verdict.kept)
    elif buffer is not None:
        buffer = buffer.add(reward, verdict.kept).spoil(verdict.skipped).close(memory, verdict.ends)
    return Live(key, verdict.flags, memory, pending), buffer


@jax.jit
def traced_feed(agent: Any, state: State, outcome: Any) -> tuple[Live, Any]:
    reward, next_obs, terminated, truncated = outcome
    # To a search, an infinite reward is a way to say that the candidate failed.
    bad_reward = jnp.isnan(reward) if trial_of(state) else ~jnp.isfinite(reward)
    full = state.buffer.is_full() if isinstance(state.buffer, StepBuffer) else np.False_
    facts = (bad_reward, ~all_finite(next_obs), full, terminated | truncated, next_obs is None)
    return record(agent, state, outcome, judge(state.live.flags, facts, can_retry=False))


def prepare_update(agent: Any, state: State) -> tuple[Live, Any]:
    """End an episode of bare feeds, and flag whether there is enough to learn from."""
    live, buffer = state.live, state.buffer
    bare = _has(live.flags, BARE_FEED)
    flags = live.flags & ~(READY | _flag(BARE_FEED | IN_EPISODE | LAST_IS_OPEN, bare))
    if isinstance(buffer, StepBuffer):
        buffer = buffer.amend_last(bare & _has(live.flags, LAST_IS_OPEN), terminated=True)
    elif buffer is not None:
        buffer = buffer.close(live.memory, bare)
    if buffer is not None:
        flags |= _flag(READY, buffer.is_ready(agent._schedule))
    return live._replace(flags=flags), buffer


traced_call = jax.jit(call, static_argnums=5)
traced_prepare_update = jax.jit(prepare_update)


def _update(
    agent: Any, params: PyTree, live: Live, learner: PyTree, buffer: Any
) -> tuple[State, dict[str, jax.Array]]:
    """Learn from a buffer that is ready."""

    def consume(learn_from: Any, carry: Any) -> Any:
        return buffer.consume(agent._schedule, learn_from, carry, _has(live.flags, IN_EPISODE))

    def learn_from(carry: Any, experience: Any) -> Any:
        params, learner, _, data = carry
        data, key = keys.advance(data)
        return *learn(agent, params, learner, experience, key), data

    metric_shapes = []

    def note_metrics(carry: Any, experience: Any) -> Any:
        metric_shapes.append(jax.eval_shape(learn_from, carry, experience)[2])
        return carry

    jax.eval_shape(lambda: consume(note_metrics, (params, learner, None, live.key)))
    start = (params, learner, zeros_like(metric_shapes[0]), live.key)
    rest, (new_params, new_learner, metrics, data) = consume(learn_from, start)

    # Keeping the old value of a large leaf would copy a replay ring at every update, and what
    # is written there was checked when it was fed.
    sound = all_finite(new_params)
    small = max([2**14, *(leaf.size for leaf in jax.tree.leaves(params))])
    new_learner = jax.tree.map(
        lambda new, old: select(sound, new, old) if new.size <= small else new, new_learner, learner
    )
    flags = live.flags & ~READY | jnp.where(sound, HAS_LEARNED, DIVERGED).astype(jnp.int32)
    live = live._replace(key=data, flags=flags)
    kept = select(sound, (new_params, rest), (params, buffer))
    return State(kept[0], new_learner, live, kept[1]), metrics


_traced_update = jax.jit(_update)
update_in_place = jax.jit(_update, donate_argnames="learner")


def update_if_ready(agent: Any, state: State) -> tuple[State, dict[str, jax.Array]]:
    """`_update` for a trace, where the metrics are zeros unless it learned."""

    def run(state: State) -> Any:
        return _traced_update(agent, state.params, state.live, state.learner, state.buffer)

    def wait(state: State) -> Any:
        return state, zeros_like(jax.eval_shape(run, state)[1])

    return jax.lax.cond(_has(state.live.flags, READY), run, wait, state)


def end_episode(live: Live, buffer: Any) -> tuple[Live, Any]:
    live = live._replace(flags=live.flags & ~(ACTED | IN_EPISODE | BARE_FEED | LAST_IS_OPEN))
    if isinstance(buffer, TrialBuffer):  # else an aborted candidate would be tried without end
        buffer = buffer.close(live.memory, buffer.running == -np.inf)
    return live, None if buffer is None else buffer.drop_unfinished()
