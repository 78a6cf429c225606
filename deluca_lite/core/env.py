"""The base class of every compiled environment."""

import typing
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from deluca_lite.core import authoring, keys, small, spaces
from deluca_lite.core.errors import DivergenceError
from deluca_lite.core.module import Module
from deluca_lite.core.parcel import Parcel
from deluca_lite.core.settings import Count
from deluca_lite.core.tracing import (
    EAGER,
    PyTree,
    all_finite,
    cast_like,
    float_dtype,
    has_key_dtype,
    is_concrete,
    select,
    strongly_typed,
    zeros_like,
)


class Episode(NamedTuple):
    """Where an env in a script loop stands."""

    state: PyTree
    key: jax.Array
    time: jax.Array
    """Steps taken, or -1 before the first reset."""
    terminated: jax.Array
    truncated: jax.Array


class Transition(NamedTuple):
    state: PyTree
    obs: PyTree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array


class Env(Module):
    """An environment with Gymnasium's `reset` and `step`, which also runs under JAX's transforms.

    An author declares the physical constants as annotated attributes, gives `observation_space`
    and `action_space` (attributes or properties), and writes the pure methods for one env.
    """

    _: KW_ONLY
    max_steps: Count = 1000

    id: ClassVar[str | None] = None
    """The name under which presets are looked up."""
    reward_threshold: ClassVar[float | None] = None
    """The mean return at which the task counts as solved."""

    if typing.TYPE_CHECKING:
        _state: ClassVar[Episode]
        _spaces: ClassVar[tuple[Space, Space]]

        @property
        def observation_space(self) -> Any: ...
        @property
        def action_space(self) -> Any: ...

    # What an author writes.

    def init(self, key: jax.Array) -> PyTree:
        """A start state."""
        raise NotImplementedError(f"{type(self).__name__} must define init().")

    def dynamics(self, state: PyTree, action: PyTree, key: jax.Array) -> PyTree:
        """The next state. `key` is for process noise, and costs nothing if unused."""
        raise NotImplementedError(f"{type(self).__name__} must define dynamics().")

    def reward(self, state: PyTree, action: PyTree, next_state: PyTree) -> Any:
        """The reward of a step. Higher is better, so negate a cost."""
        raise NotImplementedError(f"{type(self).__name__} must define reward().")

    def observe(self, state: PyTree) -> PyTree:
        """What the agent sees. By default, the state."""
        return state

    def terminal(self, state: PyTree) -> Any:
        """Whether the episode ends on reaching `state`. The time limit is not this method's job."""
        return False

    def get_physical(self, state: PyTree) -> PyTree:
        """What `env.state` shows, where the state also holds a clock or noise."""
        return state

    def set_physical(self, state: PyTree, physical: PyTree) -> PyTree:
        """`state` with its physical part replaced."""
        return physical

    # What an author may add for model-based controllers. `control` is a continuous action, or a
    # value on the scale of `action_levels`.

    def drive(self, physical: PyTree, control: Any) -> PyTree:
        """The next physical state, without noise. By default, `dynamics` with one fixed key."""
        key = keys.stream(0, "model")
        return self.get_physical(self.dynamics(whole_state(self, physical), control, key))

    def smooth_cost(self, physical: PyTree, control: Any) -> Any:
        """A twice differentiable cost of a step. By default, the negated reward."""
        after = whole_state(self, self.drive(physical, control))
        return -self.reward(whole_state(self, physical), control, after)

    def state_from_obs(self, obs: PyTree) -> PyTree:
        """The physical state, or None if one observation does not give it."""
        return self.get_physical(obs) if type(self).observe is Env.observe else None

    def equilibrium(self) -> tuple[PyTree, Any] | None:
        """The physical state to hold, and the control that holds it."""
        return None

    def action_levels(self) -> Any:
        """The control that each discrete action stands for, in order, or None."""
        return None

    def noise_scales(self) -> tuple[Any, Any]:
        """The standard deviations of what a step adds to the state, and to the observation."""
        return 0.0, 0.0

    # What a user calls.

    def reset(self, seed: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its first observation and an empty dict.

        Without a seed the env's stream goes on. A new env's stream is the same in every run.
        """
        eager = self._check_owner() == EAGER
        data = self._state.key if seed is None else jax.random.key_data(keys.stream(seed, "env"))
        episode, obs = _reset(self._pure(), data)
        vars(self)["_state"] = episode
        return spaces.to_host(self._spaces[0], obs) if eager else obs, {}

    def reset_if(self, done: Any) -> Any:
        """Start an episode where `done`, which may be traced. Returns the observation to act on."""
        eager = self._check_owner() == EAGER
        episode, obs = _reset_if(self._pure(), self._state, done)
        vars(self)["_state"] = episode
        return spaces.to_host(self._spaces[0], obs) if eager else obs

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Apply `action`, and return `(obs, reward, terminated, truncated, {})`.

        After an ending it raises. Under a transform it instead holds the state and pays 0.
        """
        eager = self._check_owner() == EAGER
        observation_space, action_space = self._spaces
        name, episode = type(self).__name__, self._state
        value = spaces.to_jax(action_space, action, "action")
        if not eager:
            after, obs, reward = _step(self._pure(), episode, value)
            vars(self)["_state"] = after
            return obs, reward, after.terminated, after.truncated, {}

        if np.asarray(episode.time) < 0:
            raise RuntimeError(f"{name}.step() was called before reset().")
        if np.asarray(episode.terminated) or np.asarray(episode.truncated):
            raise RuntimeError(f"{name}'s episode has ended. Call reset() before step().")
        if not all_finite(value):
            raise ValueError(f"The action {action} is not in the action space {self.action_space}.")
        state, parcel = _step_for_host(self._pure(), episode, value)
        after, obs, reward, has_nan = parcel.open()
        if has_nan:
            raise DivergenceError(
                f"{name} gave NaN at step {after.time} of the episode (observation {obs}, reward "
                f"{reward}, after the action {action}). Its state is as it was.",
                step=int(after.time),
            )
        vars(self)["_state"] = Episode(state, *after[1:])
        obs = spaces.to_host(observation_space, obs)
        return obs, float(reward), bool(after.terminated), bool(after.truncated), {}

    def close(self) -> None:
        """Does nothing. Scripts written for Gymnasium call it."""

    @property
    def state(self) -> Any:
        """The physical state. Setting it also lets an ended or unstarted episode go on."""
        physical = self.get_physical(self._state.state)
        return jax.tree.map(_host_copy, physical) if is_concrete(physical) else physical

    @state.setter
    def state(self, value: Any) -> None:
        self._check_owner()
        episode = self._state
        old = self.get_physical(episode.state)
        what = f"The value for {type(self).__name__}.state"
        physical = cast_like(jax.tree.map(lambda _, new: jnp.asarray(new), old, value), old, what)
        if is_concrete(finite := all_finite(physical)) and not finite:
            raise ValueError(f"{what} is {value}; expected finite numbers.")
        vars(self)["_state"] = episode._replace(
            state=self.set_physical(episode.state, physical),
            time=jnp.where(episode.truncated, 0, jnp.maximum(episode.time, 0)),
            terminated=jnp.asarray(False),
            truncated=jnp.asarray(False),
        )

    # The plumbing between the two.

    def _start(self) -> None:
        authoring.check_class(type(self), Env)
        vars(self).update(_state=None)
        self._seal()
        # Zeros stand in until the first reset, so that the pytree's structure never changes.
        shapes = _reset.eval_shape(self, np.zeros(2, np.uint32))[0]
        vars(self)["_state"] = jax.tree.map(_host_zeros, shapes)._replace(time=np.int32(-1))

    def _seal(self) -> None:
        """Also keep the spaces' shapes and sizes, since their bounds may be traced constants."""
        for name in ("observation_space", "action_space"):
            if name not in dir(self):
                raise TypeError(f"{type(self).__name__} must define {name}, a Gymnasium space.")
        values = self._values()
        for name, setting in self._settings.items():
            if isinstance(setting.default, float | int) and not is_concrete(values.get(name)):
                values[name] = setting.default
        with jax.core.eval_context():
            probe = self._assemble(jax.tree.map(_stand_in, values), None)
            pair = (probe.observation_space, probe.action_space)
        vars(self)["_spaces"] = tuple(map(spaces.without_bounds, pair))
        super()._seal()

    def _pure(self) -> Self:
        return self._with(_state=None)

    def _as_model(self) -> Self:
        """The copy that a model-based controller keeps."""
        return self._pure()


def step_seconds(env: Any) -> Any:
    """The time between steps, if `env` or a description of one has it under a usual name."""
    return next((t for name in ("dt", "tau") if (t := getattr(env, name, None)) is not None), None)


def step_limit(env: Any) -> int | None:
    """The time limit of `env`, of a description of one, or of a single Gymnasium env."""
    if hasattr(env, "max_steps"):
        return typing.cast(int | None, env.max_steps)
    if isinstance(env, gymnasium.Env):
        name = "_max_episode_steps"  # of a TimeLimit. An unregistered env has no spec.
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    raise TypeError(
        f"Got {env!r}; expected a single env. For a vector env, pass one of its kind, or call "
        "make_agent(name, env)."
    )


def _host_zeros(leaf: Any) -> Any:
    """NumPy has no keys, so here and in `_host_copy` those stay JAX's."""
    if not has_key_dtype(leaf):
        return np.zeros(leaf.shape, leaf.dtype)
    with jax.core.eval_context():
        return jnp.zeros(leaf.shape, leaf.dtype)


def _host_copy(leaf: Any) -> Any:
    return leaf if keys.is_key(leaf) else np.array(leaf)


def _stand_in(leaf: Any) -> Any:
    return np.ones(leaf.shape, leaf.dtype)[()] if isinstance(leaf, jax.core.Tracer) else leaf


@authoring.full_precision()
def start(env: Env, key: jax.Array) -> PyTree:
    with authoring.tracing_hint(env):
        return strongly_typed(env.init(key))


def whole_state(env: Env, physical: PyTree = None) -> PyTree:
    """A state of zeros, clock and noise included, but for `physical` if that is given."""
    blank = zeros_like(jax.eval_shape(lambda: start(env, keys.stream(0, "model"))))
    return blank if physical is None else env.set_physical(blank, physical)


@authoring.full_precision()
def observe(env: Env, state: PyTree) -> PyTree:
    with authoring.tracing_hint(env):
        return spaces.to_jax(env._spaces[0], env.observe(state), "observation")


@authoring.full_precision()
def advance(env: Env, state: PyTree, time: Any, action: PyTree, key: jax.Array) -> Transition:
    """One step from `state`, which is `time` steps into its episode."""
    name = type(env).__name__
    action = spaces.to_jax(env._spaces[1], action, "action")
    with authoring.tracing_hint(env):
        after = env.dynamics(state, action, key)
        after = small.computed_once(cast_like(after, state, f"The state from {name}.dynamics"))
        reward: Any = jnp.asarray(env.reward(state, action, after), float_dtype())
        terminated = jnp.asarray(env.terminal(after), bool)
    # Compiled code cannot raise, and the drivers and agents all stop at NaN.
    reward = select(spaces.in_range(env._spaces[1], action), reward, jnp.nan)
    if reward.size != 1 or terminated.size != 1:
        raise ValueError(
            f"{name}.reward and .terminal have the shapes {reward.shape} and {terminated.shape}; "
            "expected one value each."
        )
    truncated = time + 1 >= min(env.max_steps, 2**31 - 1)  # the clock has 32 bits
    return Transition(
        after, observe(env, after), reward.reshape(()), terminated.reshape(()), truncated
    )


@jax.jit
def _reset(env: Env, data: jax.Array) -> tuple[Episode, PyTree]:
    data, key = keys.advance(data)
    state, no = start(env, key), jnp.asarray(False)
    return Episode(state, data, jnp.zeros((), jnp.int32), no, no), observe(env, state)


@jax.jit
def _reset_if(env: Env, episode: Episode, done: Any) -> tuple[Episode, PyTree]:
    episode = select(done, _reset(env, episode.key)[0], episode)
    return episode, observe(env, episode.state)


@jax.jit
def _step(env: Env, episode: Episode, action: PyTree) -> tuple[Episode, PyTree, jax.Array]:
    data, key = keys.count_on(episode.key)
    step = advance(env, episode.state, episode.time, action, key)
    ended = episode.terminated | episode.truncated
    after = Episode(step.state, data, episode.time + 1, step.terminated, step.truncated)
    after = select(ended, episode, after)
    return after, observe(env, after.state), jnp.where(ended, 0, step.reward)


@jax.jit
def _step_for_host(env: Env, episode: Episode, action: PyTree) -> tuple[PyTree, Parcel]:
    after, obs, reward = _step(env, episode, action)
    has_nan = jnp.stack([jnp.isnan(leaf).any() for leaf in jax.tree.leaves((obs, reward))]).any()
    return after.state, Parcel.of((after._replace(state=None), obs, reward, has_nan))
