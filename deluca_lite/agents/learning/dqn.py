"""Deep Q-learning (Mnih et al. 2015): double, dueling, n-step, and optionally with quantiles."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp

from deluca_lite import rl
from deluca_lite.agents.learning.neural import NeuralAgent, check_architecture
from deluca_lite.core import small, spaces
from deluca_lite.core.settings import Count, Fraction, NonNegative, Positive
from deluca_lite.core.tracing import PyTree, float_dtype, select
from deluca_lite.core.trajectory import Batch, Decision
from deluca_lite.nets import MLP, Architecture, Dueling
from deluca_lite.nets.batched import apply_batch
from deluca_lite.rl.losses import huber_loss
from deluca_lite.rl.replay import ReplayRing, Transitions

_MOST_STEPS = 2**30
"""Counts of steps stop here, so that the sum of two fits an int32."""


class _Learner(NamedTuple):
    target: PyTree
    optimizer: PyTree
    ring: ReplayRing
    steps: jax.Array
    target_age: jax.Array


class DQN(NeuralAgent):
    """Q-learning from a replay ring, with ε-greedy exploration, for discrete actions.

    Args:
        horizon: The steps that each env takes between updates.
        num_envs: The envs that `train` runs at once.
        max_episode_length: The steps beyond those that can wait for `update()`.
        gradient_steps: In each update.
        batch_size: The transitions in each gradient step.
        buffer_size: The steps that the ring holds.
        learning_starts: The steps that are only stored, before the first gradient step.
        gamma: The discount.
        n_step: The rewards in each target, before it bootstraps.
        target_period: The steps between copies of the network to the target network.
        epsilon_start: The first probability of a random action.
        epsilon_end: The last.
        exploration_steps: The steps over which it moves from one to the other.
        double: Choose the next action by the network, and value it by the target network.
        target: Bootstrap from the best next action, or from the ε-greedy mixture of them.
        quantiles: Learn this many quantiles of the return in place of its mean.
        huber: Use the Huber loss with this threshold. It discounts rare, large errors, so it
            biases the values. By default the loss is squared, or for quantiles absolute.
        optimizer: A name such as "adam", a function of the learning rate, or an Optax optimiser.
        learning_rate: At the start of `train`, and throughout a script loop.
        learning_rate_decay: The share of it that is gone, linearly, by the end of `train`.
        max_grad_norm: The gradient is scaled down to this norm.
        hidden: The layer sizes.
        activation: Of the hidden layers.
        dueling: End in a value stream and an advantage stream.
        network: An architecture from `deluca_lite.nets`, in place of the last three. Its outputs
            are read as `[quantiles, actions]`.
        normalize_observations: By their running mean and variance.
    """

    _: KW_ONLY
    horizon: Count = 16
    num_envs: Count = 1
    gradient_steps: Count = 4
    batch_size: Count = 128
    buffer_size: Count = 100_000
    learning_starts: NonNegative = 1000
    n_step: Count = 3
    target_period: NonNegative = 250
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    exploration_steps: Positive = 10_000
    double: bool = True
    target: Literal["q-learning", "expected-sarsa"] = "q-learning"
    quantiles: Count | None = None
    huber: Positive | None = None
    learning_rate: NonNegative = 3e-3
    max_grad_norm: Positive = 10.0
    activation: str = "relu"
    dueling: bool = True
    network: Architecture | None = None

    _has_replay: ClassVar[bool] = True

    def setup(self) -> None:
        super().setup()
        spaces.require_finite_set("DQN", self.action_space)
        check_architecture("DQN's network", self.network)
        if isinstance(self.network, Dueling) and self.network.quantiles != self.quantiles:
            raise ValueError(
                f"DQN has quantiles={self.quantiles}, but its network has "
                f"quantiles={self.network.quantiles}. Give both the same."
            )
        if not (size := self.horizon * self.num_envs) <= self.buffer_size <= _MOST_STEPS:
            raise ValueError(
                f"DQN's buffer_size is {self.buffer_size}; expected at least the horizon × "
                f"num_envs = {size} steps of one update, and at most 2**30."
            )

    @classmethod
    def check_env(cls, env: Any) -> None:
        spaces.require_finite_set("DQN", env.action_space)

    def q_values(self, obs: Any) -> jax.Array:
        """The value of each action, `[..., actions]`, for one observation or a batch."""
        return self.q_quantiles(obs).mean(axis=-2)

    def q_quantiles(self, obs: Any) -> jax.Array:
        """The return's quantiles, `[..., quantiles, actions]`. Without any, one row: the mean."""
        return self._for_observations(DQN._quantiles, self._params()["network"], obs)

    # Acting.

    def init(self, key: jax.Array) -> PyTree:
        outputs = (self.quantiles or 1) * int(self.action_space.n)
        return {
            "network": self._network().init(key, self._encoder().size, outputs),
            "epsilon": jnp.asarray(self.epsilon_start, float_dtype()),
            "moments": self._first_moments(),
        }

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, shape)

    def act(
        self, params: PyTree, memory: None, obs: PyTree, noise: jax.Array, explore: bool
    ) -> Decision:
        probs = self.policy_probs(params if explore else params | {"epsilon": 0.0}, obs)
        index, log_prob = small.softmax_choice(jnp.log(probs), noise if explore else None)
        if not explore:  # a certain choice, but NaN values must still show
            log_prob *= 0
        return Decision(spaces.action_at(self.action_space, index), None, log_prob, index)

    def policy_probs(self, params: PyTree, obs: PyTree) -> jax.Array:
        q = self._quantiles(params["network"], self._features(params, obs)).mean(axis=0)
        # A search over params may push ε out of its range.
        return rl.epsilon_greedy_probs(q, jnp.clip(params["epsilon"], 0, 1))

    # Learning.

    def init_learner(self, params: PyTree, key: jax.Array) -> _Learner:
        zero, obs = jnp.zeros((), jnp.int32), spaces.example(self.observation_space)
        ring = ReplayRing.empty(self.buffer_size, self.num_envs, obs, zero)
        network = params["network"]
        return _Learner(network, self._optimizer().init(network), ring, zero, zero)

    def learn(
        self, params: PyTree, learner: _Learner, batch: Batch, key: jax.Array
    ) -> tuple[PyTree, _Learner, dict[str, Any]]:
        ring = learner.ring.add(batch._replace(action=batch.extras))
        steps = jnp.minimum(learner.steps + batch.reward.size, _MOST_STEPS)
        explored = jnp.minimum(steps / self.exploration_steps, 1)
        epsilon = (1 - explored) * self.epsilon_start + explored * self.epsilon_end
        params = self._with_moments_of(params, batch.obs) | {"epsilon": epsilon}

        drawn = ring.sample(key, (self.gradient_steps, self.batch_size), self.gamma, self.n_step)
        features = jax.vmap(jax.vmap(lambda obs: self._features(params, obs)))
        drawn = drawn._replace(obs=features(drawn.obs), next_obs=features(drawn.next_obs))

        before, common = (params["network"], learner.optimizer), (learner.target, epsilon)
        after, metrics = self._fit(self._loss, before, drawn, common, batch.progress)
        network, optimizer = select(steps > self.learning_starts, after, before)

        age = jnp.minimum(learner.target_age + batch.reward.size, _MOST_STEPS)
        due = age >= self.target_period
        target, age = select(due, network, learner.target), jnp.where(due, 0, age)
        return (
            params | {"network": network},
            _Learner(target, optimizer, ring, steps, age),
            metrics | {"epsilon": epsilon},
        )

    def _minibatch_size(self) -> int:
        return self.batch_size

    def _loss(
        self, network: PyTree, target: PyTree, epsilon: jax.Array, rows: Transitions
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The observations of `rows` are features by now."""

        def predict(weights: PyTree, features: jax.Array) -> jax.Array:
            outputs = apply_batch(self._network(), weights, features)
            return outputs.reshape(len(features), self.quantiles or 1, -1)

        now, later = predict(network, rows.obs), predict(target, rows.next_obs)
        chooser = predict(jax.lax.stop_gradient(network), rows.next_obs) if self.double else later
        each = jax.vmap(self._loss_of_one, (0, 0, 0, 0, None))
        loss = each(now, later, chooser, rows, epsilon).mean()
        return loss, {"loss": loss, "mean_q": now.mean()}

    def _loss_of_one(
        self, now: jax.Array, later: jax.Array, chooser: jax.Array, step: Transitions, epsilon: Any
    ) -> jax.Array:
        outcome = (step.action, step.reward, step.discount)
        probs = None
        if self.target == "expected-sarsa":
            probs = rl.epsilon_greedy_probs(chooser.mean(axis=0), epsilon)
        if self.quantiles is not None:
            levels = (jnp.arange(self.quantiles) + 0.5) / self.quantiles
            kappa = 0.0 if self.huber is None else self.huber
            if probs is None:
                return rl.quantile_q_learning(now, levels, *outcome, chooser, later, kappa)
            return rl.quantile_expected_sarsa(now, levels, *outcome, later, probs, kappa)
        if probs is None:
            error = rl.double_q_learning(now[0], *outcome, later[0], chooser[0])
        else:
            error = step.reward + step.discount * jnp.sum(probs * later[0]) - now[0, step.action]
        return 0.5 * error**2 if self.huber is None else huber_loss(error, self.huber)

    # The network.

    def _network(self) -> Architecture:
        if self.network is not None:
            return self.network
        if not self.dueling:
            return MLP(self.hidden, self.activation)
        return Dueling(self.hidden, self.activation, MLP(()), MLP(()), self.quantiles)

    def _quantiles(self, network: PyTree, features: jax.Array) -> jax.Array:
        outputs = self._network().apply(network, features)
        return outputs.reshape(self.quantiles or 1, int(self.action_space.n))
