"""The base class of every controller."""

import contextlib
import copy
import inspect
import typing
import warnings
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from deluca_lite.core import authoring, checkpoint, keys, lifecycle, memory, policy, spaces
from deluca_lite.core.env import step_limit
from deluca_lite.core.evicting import make_room_to_compile
from deluca_lite.core.faults import Watch, fault_error
from deluca_lite.core.files import PathLike
from deluca_lite.core.module import Module, holds_numbers
from deluca_lite.core.schedules import Schedule, Steps, Trials
from deluca_lite.core.settings import Seed
from deluca_lite.core.stepper import Stepper
from deluca_lite.core.tracing import (
    EAGER,
    PyTree,
    as_floats,
    cast_like,
    current_trace,
    float_dtype,
    is_concrete,
    own_copy,
)
from deluca_lite.core.trajectory import Decision


class Agent(Module):
    """A controller. Users call `agent(obs)`, `feed` and `update`; authors write the pure methods.

    The pure methods handle one observation, read settings from `self`, and get all that changes
    as arguments: `params` (what acting reads), `learner` (optimiser state, replay) and `memory`
    (what lasts for one episode). Only `act` is required.
    """

    _: KW_ONLY
    observation_space: Any = None
    action_space: Any = None
    seed: Seed = 0

    param_names: ClassVar[tuple[str, ...]] = ()
    """Attributes, such as gains, that make up `params` as a dict. `init` is then not needed."""

    if typing.TYPE_CHECKING:
        _state: ClassVar[lifecycle.State]
        _schedule: ClassVar[Schedule | None]
        _owns_learner: ClassVar[bool]  # whether its arrays may be donated
        _stepper: ClassVar[Stepper]  # in use while nothing is shared
        _watch: ClassVar[Watch]

    # What an author writes.

    def init(self, key: jax.Array) -> PyTree:
        """Newly drawn params."""
        return None

    def init_memory(self, params: PyTree) -> PyTree:
        """The memory at the start of an episode."""
        return None

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> PyTree:
        """Randomness for `shape` many actions; `act` gets one slice. By default, keys.

        Drawing the numbers here lets the drivers do so in bulk, outside their loops.
        """
        return jax.random.split(key, shape)

    def act(
        self, params: PyTree, memory: PyTree, obs: PyTree, noise: PyTree, explore: bool
    ) -> Decision:
        """The action for one observation."""
        raise NotImplementedError(f"{type(self).__name__} must define act().")

    def adapt(self, params: PyTree, memory: PyTree, reward: jax.Array) -> PyTree:
        """The memory once the last action's reward is known, for online controllers."""
        return memory

    def schedule(self) -> Schedule | None:
        """How much experience `learn` takes at a time. None for an agent that does not learn."""
        return None

    def init_learner(self, params: PyTree, key: jax.Array) -> PyTree:
        """The state that `learn` keeps between calls."""
        return None

    def learn(
        self, params: PyTree, learner: PyTree, batch: Any, key: jax.Array
    ) -> tuple[PyTree, PyTree, dict[str, Any]]:
        """New params, the new learner state and scalar metrics, from a `Batch` or `Outcomes`."""
        raise NotImplementedError(
            f"{type(self).__name__} has a schedule, so it must define learn()."
        )

    def candidate(self, params: PyTree, learner: PyTree, index: jax.Array) -> PyTree:
        """Under the `Trials` schedule, the params that candidate `index` acts with."""
        raise NotImplementedError(
            f"{type(self).__name__} runs Trials, so it must define candidate()."
        )

    def policy_probs(self, params: PyTree, obs: PyTree) -> jax.Array:
        """The probability of each discrete action. Only stochastic agents need to define it."""
        return policy.deterministic_probs(self, params, obs)

    def policy_log_prob(self, params: PyTree, obs: PyTree, action: PyTree) -> jax.Array:
        """The log-probability of an action. For discrete actions, `policy_probs` supplies it."""
        return policy.discrete_log_prob(self, params, obs, action)

    @classmethod
    def check_env(cls, env: Any) -> None:
        """Raise `MismatchError` if no agent of this class can be made for `env`."""

    @classmethod
    def from_env(cls, env: Any, **settings: Any) -> Self:
        """An agent sized for the spaces and the time limit of one env, ours or Gymnasium's.

        From a vector env it takes the batched spaces. To size it for one of those envs, use
        `make_agent`.
        """
        sizes = {"observation_space": env.observation_space, "action_space": env.action_space}
        takes_limit = "max_episode_length" in inspect.signature(cls).parameters
        if takes_limit and (limit := step_limit(env)):
            sizes["max_episode_length"] = limit
        return cls(**sizes | settings)

    # What a user calls.

    def __call__(self, obs: Any, explore: bool = True) -> Any:
        """The action for `obs`. Steps taken with `explore=False` are not learned from."""
        if stepper := self._enter():
            action = stepper.call(self, obs, bool(explore))
            if stepper.flags.item() & lifecycle.FAULTS:
                self._raise_fault(f"the observation was {obs}")
            return action
        state, obs = self._whole_state(), spaces.to_jax(self.observation_space, obs, "observation")
        arguments = (state.params, lifecycle.trial_of(state) if explore else None, state.live, obs)
        action, live = lifecycle.traced_call(self._pure(), *arguments, bool(explore))
        self._advance(live, state.buffer)
        return action

    def feed(
        self, reward: Any, next_obs: Any = None, terminated: Any = False, truncated: Any = False
    ) -> None:
        """Tell the agent the outcome of its last action. Either flag ends the episode.

        Without `next_obs`, the next call supplies it, and `update()` ends the episode.
        """
        if stepper := self._enter():
            if type(reward) is np.ndarray and reward.ndim:
                self._watch.check_order(self, reward, next_obs)
            stepper.feed(self, reward, next_obs, terminated, truncated)
            if (flags := stepper.flags.item()) & lifecycle.FAULTS:
                self._raise_fault(f"reward {reward}, next observation {next_obs}")
            self._watch.fed(self, next_obs is None and flags & lifecycle.EXPLORED)
            return
        if next_obs is not None:
            next_obs = spaces.to_jax(self.observation_space, next_obs, "observation")
        outcome = spaces.fed_outcome(reward, next_obs, terminated, truncated, float_dtype())
        self._advance(*lifecycle.traced_feed(self._pure(), self._whole_state(), outcome))

    def update(self) -> dict[str, Any]:
        """Learn from what has been fed, and return metrics.

        With too little data it does nothing, and returns `{}` (zeros under a transform).
        """
        if not (stepper := self._enter()):
            self._advance(*lifecycle.traced_prepare_update(self._pure(), self._state))
            if not self.learns:
                return {}
            state, metrics = lifecycle.update_if_ready(self._pure(), self._whole_state())
            self._store(state)
            return metrics
        self._watch.updated(bool(stepper.flags.item() & lifecycle.BARE_FEED))
        stepper.keep(self, *lifecycle.prepare_update(self, self._state))
        if not stepper.flags.item() & lifecycle.READY:
            return {}
        params, learner, live, buffer = self._whole_state()
        learner = learner if self._owns_learner else own_copy(learner)
        state, metrics = lifecycle.update_in_place(self._pure(), params, live, learner, buffer)
        self._store(state)
        self._take_to_host()
        vars(self)["_owns_learner"] = True
        if self._state.live.flags & lifecycle.FAULTS:
            self._raise_fault("")
        return {name: np.asarray(value).tolist() for name, value in metrics.items()}

    def end_episode(self) -> None:
        """Drop an unfinished episode, and clear per-episode memory."""
        stepper = self._enter()
        ended = lifecycle.end_episode(self._state.live, self._state.buffer)
        if stepper:
            stepper.keep(self, *ended)
        else:
            self._advance(*ended)

    def reset(self) -> None:
        """Forget what was learned: draw new params and empty the buffers."""
        live = self._state.live
        if self._check_owner() == EAGER:
            vars(self).setdefault("_watch", Watch()).reset(bool(live.flags & lifecycle.HAS_LEARNED))
        first_keys = jax.random.key_data(keys.split(keys.wrap(live.key)))
        self._store_all_but_gains(lifecycle.fresh_state(self._pure(), first_keys, self._gains()))

    @property
    def params(self) -> PyTree:
        """The pytree that acting reads and that search tunes."""
        return jax.tree.map(jnp.asarray, self._params())

    @params.setter
    def params(self, params: PyTree) -> None:
        self._check_owner()
        old = self._params()
        with contextlib.suppress(ValueError):  # lists of numbers may stand for arrays
            params = jax.tree.map(lambda _, new: jnp.asarray(new), old, params)
        params = cast_like(params, old, f"The value for {type(self).__name__}.params")
        if is_concrete(params) and any(np.isnan(leaf).any() for leaf in jax.tree.leaves(params)):
            raise ValueError(f"The value for {type(self).__name__}.params holds NaN.")
        self._store(self._state._replace(params=params))

    @property
    def learns(self) -> bool:
        """Whether `update()` and `train` can change this agent's params."""
        return self._schedule is not None

    def action_probs(self, obs: Any) -> jax.Array:
        """The probability of each discrete action, for one observation or a batch of them."""
        return policy.action_probs(self, obs)

    def log_prob(self, obs: Any, action: Any) -> jax.Array:
        """The log-probability of `action` while exploring, for one observation or a batch."""
        return policy.log_prob(self, obs, action)

    def frozen(self) -> Self:
        """A copy that acts with the current params, and never learns."""
        agent = copy.copy(self)
        live = self._state.live
        live = live._replace(flags=np.zeros(live.flags.shape, np.int32), pending=None)
        state = self._state._replace(learner=None, live=live, buffer=None)
        vars(agent).update(_schedule=None, _state=state)
        agent._seal()
        return agent

    def save(self, path: PathLike) -> None:
        """Write everything to one file, from which `deluca_lite.load` goes on bit for bit."""
        checkpoint.save(path, self)

    # The plumbing between the two.

    def _start(self) -> None:
        authoring.check_class(type(self), Agent)
        if self.action_space is not None:
            self.action_space = spaces.as_space(self.action_space)
        schedule = self.schedule()
        if not isinstance(schedule, Trials | None) and not isinstance(
            self.observation_space, Space
        ):
            raise TypeError(
                f"{type(self).__name__} keeps steps, so it needs an observation_space. "
                f"Pass one, or build it with {type(self).__name__}.from_env(env)."
            )
        vars(self).update(_schedule=schedule, _state=None)
        self._seal()
        make_room_to_compile()
        arguments = (self._pure(), keys.first_keys(self.seed, "agent"), self._gains())
        shapes = lifecycle.fresh_state.eval_shape(*arguments)
        memory.require(2 * memory.size_of(shapes), f"This {type(self).__name__}", memory.SMALLER)
        self._restart(self.seed)

    def _restart(self, seed: Any) -> None:
        first_keys = keys.first_keys(seed, "agent")
        self._store_all_but_gains(lifecycle.fresh_state(self._pure(), first_keys, self._gains()))
        vars(self)["seed"] = seed

    def _prepare_change(self, name: str, value: Any) -> bool:
        is_numbers = (rule := self._rules.get(name)) and rule.traced
        shapes = [np.shape(x) for x in (vars(self)[name], value) if is_numbers]
        if name == "seed" or name not in self._layout.traced or len(set(shapes)) > 1:
            raise AttributeError(
                f"{type(self).__name__}'s state was built for its present {name}, which cannot "
                f"change like this. agent.replace({name}=...) makes a new agent."
            )
        return name in self._settings and name not in self.param_names

    def _set_up_again(self, before: Self) -> None:
        """Params that `setup` derives keep their tuning, unless the change bears on them."""
        self.setup()
        if self.learns and (wanted := self.schedule()) not in (self._schedule, before.schedule()):
            warnings.warn(
                f"{type(self).__name__} now asks for {wanted}, but keeps the {self._schedule} that "
                "its buffer was built for. agent.replace(...) makes a new agent.",
                stacklevel=3,
            )
        derived = [name for name in self.param_names if name not in self._settings]
        if derived and is_concrete(before._values()):
            untuned = self._assemble(before._values(), None)
            untuned.setup()
            for name in derived:
                if np.array_equal(getattr(self, name), getattr(untuned, name)):
                    setattr(self, name, getattr(before, name))

    def _pure(self) -> Self:
        """This agent without its state, so that acting never passes a replay buffer."""
        return self._with(_state=None)

    def _pure_for(self, seed: Any) -> Self:
        """What `_pure` would give after `_restart(seed)`, without drawing the state."""
        return self._with(_state=None, seed=seed)

    def _params(self) -> PyTree:
        if not self.param_names:
            return self._state.params
        return {name: as_floats(getattr(self, name)) for name in self.param_names}

    def _gains(self) -> PyTree:
        """The params if they are settings, which are never drawn; else None."""
        return self._params() if self.param_names else None

    def _store(self, state: lifecycle.State) -> None:
        for name in self.param_names:
            value = state.params[name]
            vars(self)[name] = float(value) if is_concrete(value) and not value.ndim else value
        self._store_all_but_gains(state)
        if not set(self.param_names) <= set(self._layout.traced):  # they began as ints
            self._seal()

    def _store_all_but_gains(self, state: lifecycle.State) -> None:
        state = state._replace(params=None) if self.param_names else state
        vars(self).update(_state=state, _shared=True)

    def _is_traced(self, name: str, value: Any) -> bool:
        is_tuned = name in self.param_names and holds_numbers(value)
        return is_tuned or super()._is_traced(name, value)

    def _whole_state(self) -> lifecycle.State:
        return self._state._replace(params=self._params()) if self.param_names else self._state

    def _advance(self, live: lifecycle.Live, buffer: Any) -> None:
        state = self._state
        vars(self)["_state"] = lifecycle.State(state.params, state.learner, live, buffer)

    def _adapts(self) -> bool:
        return type(self).adapt is not Agent.adapt

    def _bare_feed_harm(self) -> str:
        """What goes wrong without `next_obs`, in words that follow the agent's name."""
        if not isinstance(self._schedule, Steps):
            return ""
        return "bootstraps from the next observation, so feed(reward) alone biases it"

    def _divergence_hint(self) -> str:
        """A sentence on what else may have caused NaN, after a space."""
        return ""

    def _enter(self) -> Stepper | None:
        """Begin a call that changes the agent. Outside any trace, it is the stepper's to make."""
        if not self._shared and current_trace() == EAGER:
            if self._stepper.is_stale(self):
                vars(self)["_stepper"] = Stepper(self)
            return self._stepper
        eager = self._check_owner() == EAGER
        if self._state.live.flags.ndim:
            raise ValueError(
                f"This is a batch of {type(self).__name__} agents. Call it under jax.vmap, or take "
                "one out with jax.tree.map(lambda leaf: leaf[i], agents)."
            )
        if not eager:
            return None
        self._take_to_host()
        vars(self).setdefault("_watch", Watch())
        vars(self)["_owns_learner"] = False
        if self._state.live.flags & lifecycle.FAULTS:
            self._raise_fault(None)
        return self._stepper

    def _take_to_host(self) -> None:
        """Make NumPy copies of what a Python loop writes in place, so that no one else sees it."""
        buffer = jax.tree.map(lambda leaf: np.array(leaf)[()], self._state.buffer)
        self._advance(self._state.live, buffer)
        vars(self).update(_stepper=Stepper(self), _shared=False)

    def _raise_fault(self, came: str | None) -> NoReturn:
        flags = self._stepper.flags.item()
        self._stepper.flags[()] = flags & ~lifecycle.FAULTS
        raise fault_error(self, flags, came)

    def _trained(self, params: PyTree, learner: PyTree) -> Self:
        """A copy with what a driver learned, between episodes and with empty buffers."""
        agent = copy.copy(self)
        live = self._state.live
        flags = np.int32(lifecycle.HAS_LEARNED if self.learns else 0)
        buffer = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self._state.buffer)
        agent._store(lifecycle.State(params, learner, live._replace(flags=flags), buffer))
        return agent
