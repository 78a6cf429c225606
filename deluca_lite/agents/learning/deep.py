"""Softmax-linear REINFORCE (Williams 1992), with the interface of deluca's `Deep`."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from deluca_lite import rl
from deluca_lite.agents.learning.lesson import Lesson, Shapeable
from deluca_lite.core import small, spaces
from deluca_lite.core.agent import Agent
from deluca_lite.core.optimizers import make_optimizer
from deluca_lite.core.schedules import Episodes
from deluca_lite.core.settings import Count, Fraction, NonNegative
from deluca_lite.core.tracing import PyTree
from deluca_lite.core.trajectory import Batch, Decision
from deluca_lite.nets import observation_encoder

_BASELINE_EPISODES = 20
"""The baseline is a moving average over about this many episodes."""


class _Learner(NamedTuple):
    optimizer: PyTree
    baseline: jax.Array | None


class Deep(Shapeable, Agent):
    """A linear softmax policy, learned from whole episodes: W += lr · Σ_t G_t ∇log π(a_t | s_t).

    As is usual, the terms are not weighted by γᵗ. Over several episodes, the step is the mean of
    their sums.

    Args:
        env_state_size: The length of an observation.
        action_space: The action values, or a Gymnasium `Discrete`.
        learning_rate: The step size.
        gamma: The discount of the returns G_t.
        max_episode_length: The steps that the buffers hold, for each of `episodes_per_update`.
        optimizer: In place of plain ascent: a name such as "adam", or an Optax optimiser.
        baseline: Subtract from G_t its running mean, over past episodes, at the same step t.
        episodes_per_update: How many episodes `update()` waits for.
        shaping: A function that rewrites each `Lesson`. Its advantages take the place of G_t.
    """

    env_state_size: Count = 1
    learning_rate: NonNegative = 0.001
    gamma: Fraction = 0.99
    max_episode_length: Count = 500
    optimizer: Any = None
    baseline: bool = False
    episodes_per_update: Count = 1
    shaping: Any = None

    def __init__(
        self,
        env_state_size: int,
        action_space: Sequence[Any] | Discrete,
        learning_rate: float = 0.001,
        gamma: float = 0.99,
        max_episode_length: int = 500,
        seed: Any = 0,
        *,
        optimizer: Any = None,
        baseline: bool = False,
        episodes_per_update: int = 1,
        shaping: Any = None,
    ) -> None:
        self.env_state_size = env_state_size
        self.action_space = spaces.as_space(action_space)
        self.learning_rate = learning_rate
        self.gamma = gamma
        self.max_episode_length = max_episode_length
        self.seed = seed
        self.optimizer = optimizer
        self.baseline = baseline
        self.episodes_per_update = episodes_per_update
        self.shaping = shaping

    def setup(self) -> None:
        spaces.require_finite_set("Deep", self.action_space)
        self._check_shaping()
        if self.observation_space is None:
            self.observation_space = Box(-np.inf, np.inf, (self.env_state_size,))
        if (size := observation_encoder(self.observation_space).size) != self.env_state_size:
            raise ValueError(
                f"Deep's env_state_size is {self.env_state_size}, but its observation_space "
                f"{self.observation_space} has {size} features."
            )

    @classmethod
    def check_env(cls, env: Any) -> None:
        spaces.require_finite_set("Deep", env.action_space)

    @classmethod
    def from_env(cls, env: Any, **settings: Any) -> Self:
        size = observation_encoder(env.observation_space).size
        return super().from_env(env, **{"env_state_size": size} | settings)

    @staticmethod
    def policy(state: Any, w: Any) -> jax.Array:
        """softmax(state · w)."""
        return jax.nn.softmax(jnp.matmul(jnp.asarray(state), jnp.asarray(w), precision="highest"))

    @staticmethod
    def softmax_grad(p: Any) -> jax.Array:
        """The Jacobian of the softmax whose output is `p`: diag(p) − ppᵀ."""
        p = jnp.asarray(p)
        return jnp.diag(p) - jnp.outer(p, p)

    def init(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (self.env_state_size, int(self.action_space.n)))

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, shape)

    def act(
        self, params: jax.Array, memory: None, obs: PyTree, noise: jax.Array, explore: bool
    ) -> Decision:
        features = self._features(obs)
        logits = small.vecmat(features, params)
        index, log_prob = small.softmax_choice(logits, noise if explore else None)
        # Row `index` of the Jacobian over p[index], cancelled so that it survives p underflowing.
        score = jax.nn.one_hot(index, len(logits), dtype=logits.dtype) - jax.nn.softmax(logits)
        action = spaces.action_at(self.action_space, index)
        if not explore:  # a certain choice, but NaN logits must still show
            log_prob *= 0
        return Decision(action, None, log_prob, jnp.outer(features, score))

    def policy_probs(self, params: jax.Array, obs: PyTree) -> jax.Array:
        return self.policy(self._features(obs), params)

    def policy_log_prob(self, params: jax.Array, obs: PyTree, action: jax.Array) -> jax.Array:
        log_probs = jax.nn.log_softmax(small.vecmat(self._features(obs), params))
        return jnp.where(spaces.matches(self.action_space, action), log_probs, -jnp.inf).max()

    def schedule(self) -> Episodes:
        return Episodes(self.episodes_per_update, self.max_episode_length)

    def init_learner(self, params: jax.Array, key: jax.Array) -> _Learner:
        return _Learner(
            None if self.optimizer is None else self._optimizer().init(params),
            jnp.zeros(self.max_episode_length) if self.baseline else None,
        )

    def learn(
        self, params: jax.Array, learner: _Learner, batch: Batch, key: jax.Array, other: Any = None
    ) -> tuple[jax.Array, _Learner, dict[str, Any]]:
        lesson = self._shaped(params, learner, batch, other)
        if (returns := lesson.advantages) is None:
            discounted = jax.vmap(rl.discounted_returns, (1, 1, None), 1)
            returns = discounted(lesson.reward, jnp.where(batch.done, 0.0, self.gamma), 0.0)
        if learner.baseline is not None:
            returns, baseline = _subtract_baseline(returns, batch, learner.baseline)
            learner = learner._replace(baseline=baseline)
        episodes = batch.done.sum()
        gradient = (returns[:, :, None, None] * batch.extras).sum(axis=(0, 1)) / episodes
        if lesson.borrowed is not None:
            gradient += self._borrowed_gradient(params, lesson.borrowed) / episodes
        step = self.learning_rate * gradient
        if self.optimizer is not None:
            step, state = self._optimizer().update(-gradient, learner.optimizer, params)
            learner = learner._replace(optimizer=state)
        metrics = {
            "episodes": episodes,
            "mean_return": batch.reward.sum() / episodes,
            "gradient_norm": jnp.linalg.norm(gradient),
        }
        return params + step, learner, metrics

    @property
    def W(self) -> jax.Array:
        """The weights, `[env_state_size, n_actions]`: another name for `params`."""
        return self.params

    @W.setter
    def W(self, value: Any) -> None:
        self.params = value

    @property
    def lr(self) -> float:
        """Another name for `learning_rate`."""
        return self.learning_rate

    @lr.setter
    def lr(self, value: float) -> None:
        self.learning_rate = value

    @property
    def episode_rewards(self) -> jax.Array:
        """The buffer of rewards that wait for `update()`."""
        return jnp.array(self._buffer().rows.reward)

    @property
    def episode_grads(self) -> jax.Array:
        """The buffer of ∇log π for the same steps."""
        return jnp.array(self._buffer().rows.extras)

    @property
    def current_episode_length(self) -> Any:
        """How many steps the buffers hold."""
        filled = self._buffer().filled
        return filled if isinstance(filled, jax.core.Tracer) else np.asarray(filled).tolist()

    @property
    def state(self) -> PyTree:
        """The observation last acted on."""
        return jax.tree.map(jnp.array, self._pending().obs)

    @property
    def action(self) -> jax.Array:
        """The last action."""
        return jnp.array(self._pending().action)

    @property
    def probs(self) -> jax.Array:
        """The action probabilities at `state`."""
        return self.action_probs(self.state)

    def _borrowed_gradient(self, params: jax.Array, steps: Lesson) -> jax.Array:
        """Σ A ∇log π over steps that this agent did not take, so kept no gradients of."""

        def objective(params: jax.Array) -> jax.Array:
            over_steps = jax.vmap(jax.vmap(functools.partial(self.policy_log_prob, params)))
            log_probs = jnp.where(steps.valid, over_steps(steps.obs, steps.action), 0)
            return (steps.advantages * log_probs).sum()

        return jax.grad(objective)(params)

    def _buffer(self) -> Any:
        self._pending()
        return self._state.buffer

    def _pending(self) -> Any:
        if not self.learns:
            raise AttributeError("This Deep is frozen, and keeps no steps.")
        return self._state.live.pending

    def _features(self, obs: PyTree) -> jax.Array:
        return observation_encoder(self.observation_space)(obs)

    def _optimizer(self) -> Any:
        return make_optimizer(self.optimizer, self.learning_rate)


def _subtract_baseline(
    returns: jax.Array, batch: Batch, baseline: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Advantages, and the next baseline. It comes from earlier episodes, so it adds no bias."""
    row = jnp.arange(len(returns))[:, None]
    follows_ending = jnp.roll(batch.done, 1, axis=0) & (row > 0)
    time = row - jax.lax.cummax(jnp.where(follows_ending, row, 0))
    time = jnp.minimum(time, len(baseline) - 1)
    advantages = jnp.where(batch.valid, returns - baseline[time], 0)
    visits = jnp.zeros_like(baseline).at[time].add(batch.valid.astype(baseline.dtype))
    errors = jnp.zeros_like(baseline).at[time].add(advantages.astype(baseline.dtype))
    return advantages, baseline + errors / jnp.maximum(visits, _BASELINE_EPISODES)
