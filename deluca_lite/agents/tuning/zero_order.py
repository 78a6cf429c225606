"""`ZeroOrder`: trains or tunes any agent from its episodes' returns alone."""

import copy
import math
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from deluca_lite import search
from deluca_lite.agents.simple.feedback import PID
from deluca_lite.agents.simple.policies import Policy
from deluca_lite.agents.simple.predestined import Predestined
from deluca_lite.agents.tuning import coordinates
from deluca_lite.core import small, spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.errors import unknown
from deluca_lite.core.schedules import Trials
from deluca_lite.core.settings import Count, NonNegative, Positive
from deluca_lite.core.tracing import PyTree, all_finite, is_concrete, select
from deluca_lite.core.trajectory import Decision, Outcomes
from deluca_lite.nets import Moments
from deluca_lite.search.strategy import is_informative

_METHODS = {"ars": search.ARS, "es": search.ES, "cmaes": search.CMAES}
_OPTIONS = ("population", "sigma", "learning_rate", "top", "optimizer", "diagonal")
_MOST_GAINS = 32
_MOST_FOR_FULL_COVARIANCE = 100


class _Learner(NamedTuple):
    search: search.SearchState
    offsets: jax.Array
    unit: jax.Array | None
    unpublished: Moments | None
    """Observations from generations that made no update. Candidates use them already."""


class _Memory(NamedTuple):
    controller: PyTree
    seen: Moments | None


class ZeroOrder(Agent):
    """Searches over `agent.params`, starting from their present values.

    Each candidate acts for `episodes` episodes, without exploring by itself. With `explore=False`
    the best estimate acts. `agent` is left as it is, and `reset()` goes back to it.

    Args:
        agent: Any agent with params.
        method: "ars", "es", "cmaes", or a `search.Strategy`.
        episodes: For each candidate, in each generation.
        only: The params to search, by name or path, such as `["kp", "ki"]` or `"layers/1"`.
        bounds: `(low, high)`, or a dict of such pairs by name. No candidate leaves them.
        relative: Step each param in proportion to its size. By default, for up to 32 named gains
            or scalars.
        population: By default it grows with the logarithm of the number of params.
        sigma: The candidates' spread: by default 0.5 if `relative` or for CMA-ES, else 0.2.
        learning_rate: For ARS and ES.
        top: For ARS.
        optimizer: For ES.
        diagonal: For CMA-ES. By default, above 100 params.
    """

    _: KW_ONLY
    method: Any = "ars"
    episodes: Count = 1
    only: Any = None
    bounds: Any = None
    relative: bool | None = None
    population: Count | None = None
    sigma: Positive | None = None
    learning_rate: NonNegative | None = None
    top: Count | None = None
    optimizer: Any = None
    diagonal: bool | None = None

    def __init__(self, agent: Agent, method: Any = "ars") -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"ZeroOrder got {agent!r}; expected an Agent whose params to search.")
        self._controller = agent.frozen()
        self.observation_space, self.action_space = agent.observation_space, agent.action_space
        self.method = method

    def setup(self) -> None:
        controller = self._controller
        leaves = coordinates.searchable(controller._params())
        if not leaves:
            raise ValueError(
                f"{type(controller).__name__} has no params, so there is nothing to search. Name "
                "its gains in param_names, or return floats from its init()."
            )
        if self.only is not None:
            self.only = (self.only,) if isinstance(self.only, str) else tuple(self.only)
            chosen = {p for name in self.only for p in coordinates.paths_under(name, list(leaves))}
            leaves = {path: leaf for path, leaf in leaves.items() if path in chosen}
            if not leaves:
                raise ValueError("ZeroOrder's only is empty; expected names of params, or None.")
        self._paths = tuple(leaves)
        self._size = sum(np.size(leaf) for leaf in leaves.values())
        are_gains = bool(controller.param_names) or self._size == len(leaves)
        by_default = are_gains and self._size <= _MOST_GAINS
        self._relative = by_default if self.relative is None else self.relative
        if self.bounds is not None and is_concrete(self.bounds):
            self.bounds = coordinates.checked_bounds(self.bounds)
        self._bounds(controller._params())
        self._strategy()

    @classmethod
    def from_env(cls, env: Any, **settings: Any) -> Self:
        return cls(**settings)

    @property
    def agent(self) -> Any:
        """The controller on its own, with the best estimate as its params. It does not learn."""
        controller = copy.copy(self._controller)
        if self._state is not None:
            controller._store(controller._state._replace(params=self._state.params))
        return controller

    def frozen(self) -> Any:
        return self.agent

    def action_probs(self, obs: Any) -> jax.Array:
        return self.agent.action_probs(obs)

    def log_prob(self, obs: Any, action: Any) -> jax.Array:
        return self.agent.log_prob(obs, action)

    def init(self, key: jax.Array) -> PyTree:
        return self._clipped(self._controller._params())

    def init_memory(self, params: PyTree) -> _Memory | None:
        memory = _Memory(self._controller.init_memory(params), self._no_observations(params))
        return memory if jax.tree.leaves(memory) else None

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> PyTree:
        return self._controller.noise(key, shape)

    def act(
        self, params: PyTree, memory: _Memory | None, obs: PyTree, noise: PyTree, explore: bool
    ) -> Decision:
        controller: Any = self._controller
        own, seen = memory or (controller.init_memory(params), None)
        decision = controller.act(params, own, obs, noise, False)
        if seen is not None and explore:
            seen = _with_one_more(seen, controller.features(obs))
        return Decision(decision.action, memory and _Memory(decision.memory, seen))

    def adapt(self, params: PyTree, memory: _Memory | None, reward: jax.Array) -> _Memory | None:
        return memory and memory._replace(
            controller=self._controller.adapt(params, memory.controller, reward)
        )

    def schedule(self) -> Trials:
        return Trials(self._strategy().population, self.episodes)

    def init_learner(self, params: PyTree, key: jax.Array) -> _Learner:
        start, strategy = coordinates.gather(params, self._paths), self._strategy()
        unit = self._units(params, start) if self._relative else None
        _, state = strategy.ask(strategy.init(start), key)
        return _Learner(state, strategy.offsets(state), unit, self._no_observations(params))

    def candidate(self, params: PyTree, learner: _Learner, index: jax.Array) -> PyTree:
        return self._moved(params, learner, jnp.asarray(learner.offsets)[index])

    def learn(
        self, params: PyTree, learner: _Learner, batch: Outcomes, key: jax.Array
    ) -> tuple[PyTree, _Learner, dict[str, Any]]:
        # The params are the mean, so that setting them takes effect. The strategy gives the step.
        strategy, returns = self._strategy(), batch.returns
        mean = coordinates.position(coordinates.gather(params, self._paths), learner.unit)
        scores = returns
        if self.bounds is not None and isinstance(strategy, search.CMAES):
            room = (coordinates.position(end, learner.unit) - mean for end in self._bounds(params))
            scores = _less_overshoot(returns, learner.offsets, *room)
        state = strategy.tell(learner.search._replace(mean=mean), scores)
        sound, informative = jnp.isfinite(returns), is_informative(returns)
        if learner.unpublished is not None:
            seen = _pooled(batch.memory.seen, sound)
            learner = learner._replace(unpublished=learner.unpublished.merge(seen))
        # From outside bounds that were tightened, all candidates may tie on one corner.
        unmoved = params if self.bounds is None else self._clipped(params)
        params = select(informative, self._moved(params, learner, state.mean - mean), unmoved)
        _, state = strategy.ask(state, key)
        unpublished = select(informative, self._no_observations(params), learner.unpublished)
        metrics = {
            "mean_return": jnp.mean(returns, where=sound),
            "best_return": jnp.max(returns, where=sound, initial=-jnp.inf),
            "failed": (~sound).sum(),
        }
        return params, _Learner(state, strategy.offsets(state), learner.unit, unpublished), metrics

    def _adapts(self) -> bool:
        return self._controller._adapts()

    def _strategy(self) -> search.Strategy:
        options = {name: value for name in _OPTIONS if (value := getattr(self, name)) is not None}
        if isinstance(self.method, search.Strategy):
            return self.method.replace(**options) if options else self.method
        if self.method not in _METHODS:
            raise ValueError(unknown("search method", self.method, _METHODS))
        population = 4 + int(3 * math.log(self._size))
        defaults = {"population": 2 * population, "sigma": 0.5 if self._relative else 0.2}
        if self.method == "cmaes":
            diagonal = self._size > _MOST_FOR_FULL_COVARIANCE
            defaults |= {"sigma": 0.5, "diagonal": diagonal}
        if self._relative:  # each episode may be one on a real plant
            defaults["population"] = population + population % 2
        return _METHODS[self.method](**defaults | options)

    def _bounds(self, params: PyTree) -> tuple[Any, Any]:
        if self.bounds is None:
            return -jnp.inf, jnp.inf
        return coordinates.bound_vectors(self.bounds, params, self._paths)

    def _within_bounds(self, params: PyTree, vector: jax.Array) -> PyTree:
        return coordinates.scatter(params, self._paths, jnp.clip(vector, *self._bounds(params)))

    def _clipped(self, params: PyTree) -> PyTree:
        return self._within_bounds(params, coordinates.gather(params, self._paths))

    def _units(self, params: PyTree, start: jax.Array) -> jax.Array:
        """The size below which each param's relative steps turn additive."""
        controller, typical = self._controller, None
        if isinstance(controller, Predestined) and spaces.is_finite_set(self.action_space):
            return coordinates.gaps_at(start, spaces.all_actions(self.action_space))
        if isinstance(controller, PID):
            typical = coordinates.gather(controller._typical(params), self._paths)
        return coordinates.units(start, *self._bounds(params), typical)

    def _moved(self, params: PyTree, learner: _Learner, step: jax.Array) -> PyTree:
        vector = coordinates.moved(coordinates.gather(params, self._paths), step, learner.unit)
        params = self._within_bounds(params, vector)
        if learner.unpublished is None:
            return params
        return params | {"moments": params["moments"].merge(learner.unpublished)}

    def _no_observations(self, params: PyTree) -> Moments | None:
        """Empty moments, if the controller is a policy that normalises."""
        if isinstance(self._controller, Policy) and self._controller.normalize:
            return Moments.empty(params["moments"].mean.shape)
        return None


def _less_overshoot(returns: jax.Array, offsets: jax.Array, low: Any, high: Any) -> jax.Array:
    """The returns, less a penalty for each offset that was clipped (Hansen's tutorial, B.5).

    At a bound, CMA-ES would else see every step point outwards, and widen its search without end.
    """
    overshoot = offsets - jnp.clip(offsets, low[None], high[None])
    variances = jnp.mean(offsets**2, axis=0, keepdims=True)
    penalties = (overshoot**2 / jnp.where(variances > 0, variances, 1)).sum(axis=1)
    spread = jnp.std(returns, where=jnp.isfinite(returns))
    return returns - jnp.where(jnp.isfinite(spread), spread, 0) * penalties


def _with_one_more(seen: Moments, features: jax.Array) -> Moments:
    """Welford's step, which is cheaper than `Moments.merge`."""
    share = 1 / (seen.count + 1)

    def step(feature: jax.Array, mean: jax.Array, variance: jax.Array) -> Any:
        shift = feature - mean
        return mean + share * shift, (1 - share) * (variance + share * shift**2)

    mean, variance = small.each(step, features, seen.mean, seen.variance)
    return Moments(mean, variance, seen.count + 1)


def _pooled(seen: Moments, sound: jax.Array) -> Moments:
    """One set of moments from each episode's, `[episodes, population]`, less the failures."""
    counts = jnp.where(sound[None] & all_finite(seen, 2), seen.count, 0)
    nothing = Moments.empty(seen.mean.shape[2:])
    between, within = nothing.update(seen.mean, counts), nothing.update(seen.variance, counts)
    pooled = between._replace(variance=between.variance + within.mean)
    return select(all_finite(pooled), pooled, nothing)
