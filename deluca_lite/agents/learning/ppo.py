"""Proximal policy optimisation (Schulman et al. 2017)."""

import functools
from dataclasses import KW_ONLY, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from deluca_lite import rl
from deluca_lite.agents.learning.critic import Critic, RewardScale
from deluca_lite.agents.learning.lesson import Lesson, Shapeable
from deluca_lite.agents.learning.neural import NeuralAgent, check_architecture
from deluca_lite.core import keys
from deluca_lite.core.errors import as_mismatch
from deluca_lite.core.settings import Count, Fraction, NonNegative, Positive
from deluca_lite.core.tracing import PyTree, select, zeros_like
from deluca_lite.core.trajectory import Batch, Decision
from deluca_lite.nets import MLP, Architecture, Head, action_head
from deluca_lite.nets.batched import apply_batch, apply_plainly


class _Learner(NamedTuple):
    critic: PyTree
    optimizer: PyTree
    reward_scale: RewardScale | None
    popart: rl.PopArtState | None


class _Samples(NamedTuple):
    """What the loss reads, a row for each step."""

    features: jax.Array
    raw: PyTree
    log_prob: jax.Array
    advantages: jax.Array
    targets: jax.Array
    is_borrowed: jax.Array | None = None


class PPO(Shapeable, NeuralAgent):
    """Proximal policy optimisation, with a separate actor and critic, for any action space.

    Args:
        horizon: The steps that each env adds to a batch.
        num_envs: The envs that `train` runs at once.
        max_episode_length: The steps beyond one batch that can wait for `update()`.
        epochs: The passes over each batch.
        minibatches: The gradient steps in each pass.
        gamma: The discount.
        gae_lambda: The λ of the advantage estimate.
        clip_range: How far from 1 a probability ratio may move and still be rewarded.
        entropy_coef: The weight of the entropy bonus.
        value_coef: The weight of the critic's squared error.
        optimizer: A name such as "adam", a function of the learning rate, or an Optax optimiser.
        learning_rate: At the start of `train`, and throughout a script loop.
        learning_rate_decay: The share of it that is gone, linearly, by the end of `train`.
        max_grad_norm: The gradient is scaled down to this norm.
        hidden: The layer sizes of both networks.
        activation: Of both networks.
        actor: An architecture from `deluca_lite.nets`, in place of that MLP.
        critic: The same for the critic.
        normalize_observations: By their running mean and variance.
        normalize_rewards: By the running size of their discounted sum.
        popart: Normalise the value targets, without changing the values.
        popart_rate: The weight of each batch in PopArt's statistics.
        log_std: Where the log standard deviation of Box actions starts.
        squash: Bring Box actions within their bounds by tanh, not by clipping.
        noise_steps: The steps for which each draw of exploration noise is kept. Above 1,
            exploration is correlated in time and the agent has memory.
        shaping: A function that rewrites each `Lesson`: its rewards, or its advantages and targets.
    """

    _: KW_ONLY
    epochs: Count = 10
    minibatches: Count = 8
    gae_lambda: Fraction = 0.95
    clip_range: Positive = 0.2
    entropy_coef: NonNegative = 0.0
    value_coef: NonNegative = 0.5
    actor: Architecture | None = None
    critic: Architecture | None = None
    normalize_rewards: bool = True
    popart: bool = False
    popart_rate: Fraction = 0.1
    log_std: float = 0.0
    squash: bool = False
    noise_steps: Count = 1
    shaping: Any = None

    def setup(self) -> None:
        super().setup()
        self._check_shaping()
        with as_mismatch():
            self._head()
        check_architecture("PPO's actor", self.actor)
        check_architecture("PPO's critic", self.critic)
        size = self.horizon * self.num_envs
        if size < 2 or size % self.minibatches:
            raise ValueError(
                f"PPO's batch has horizon × num_envs = {size} steps; expected at least 2, and a "
                f"multiple of minibatches = {self.minibatches}. Change one of the three."
            )

    @classmethod
    def check_env(cls, env: Any) -> None:
        with as_mismatch():
            action_head(env.action_space)

    def value(self, obs: Any) -> jax.Array:
        """The critic's estimate of the discounted return, for one observation or a batch."""
        if not self.learns:
            raise ValueError("This PPO is frozen, and keeps no critic. Ask the original.")
        return self._for_observations(PPO._value, self._state.learner, obs)

    # Acting.

    def init(self, key: jax.Array) -> PyTree:
        return {
            "actor": self._actor().init(key, self._encoder().size, self._head().size),
            "head": self._head().init(self.log_std),
            "moments": self._first_moments(),
        }

    def init_memory(self, params: PyTree) -> PyTree:
        if self.noise_steps == 1:
            return None
        noise = jax.eval_shape(self._head().noise, keys.stream(0, "shape"))
        return {"noise": zeros_like(noise), "age": jnp.int32(0)}

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> PyTree:
        return self._head().noise(key, shape)

    def act(
        self, params: PyTree, memory: PyTree, obs: PyTree, noise: PyTree, explore: bool
    ) -> Decision:
        head, free, outputs = self._head(), params["head"], self._outputs(params, obs)
        if not explore:  # a certain choice, but NaN outputs must still show
            certain = jnp.where(jnp.isnan(outputs).any(), jnp.nan, 0.0)
            return Decision(head.to_action(head.mode(free, outputs)), memory, certain)
        if memory is not None:
            noise = select(memory["age"] == 0, noise, memory["noise"])
            memory = {"noise": noise, "age": (memory["age"] + 1) % self.noise_steps}
        raw = head.sample(free, outputs, noise)
        action, extras = head.to_action(raw), (raw, head.log_prob(free, outputs, raw))
        return Decision(action, memory, head.action_log_prob(free, outputs, action), extras)

    def policy_probs(self, params: PyTree, obs: PyTree) -> jax.Array:
        return self._head().probs(params["head"], self._outputs(params, obs))

    def policy_log_prob(self, params: PyTree, obs: PyTree, action: PyTree) -> jax.Array:
        return self._head().action_log_prob(params["head"], self._outputs(params, obs), action)

    # Learning.

    def init_learner(self, params: PyTree, key: jax.Array) -> _Learner:
        critic = self._critic().init(key, self._encoder().size)
        return _Learner(
            critic,
            self._optimizer().init((params["actor"], params["head"], critic)),
            RewardScale.empty(self.num_envs) if self.normalize_rewards else None,
            self._critic().first_statistics(),
        )

    def learn(
        self, params: PyTree, learner: _Learner, batch: Batch, key: jax.Array, other: Any = None
    ) -> tuple[PyTree, _Learner, dict[str, Any]]:
        # The normaliser moves first, so that the policy that acts next is the one optimised here.
        params = self._with_moments_of(params, batch.obs)
        lesson = self._shaped(params, learner, batch, other)
        learner, samples = self._samples(params, learner, lesson, batch.extras)

        def loss(weights: PyTree, samples: _Samples, rows: jax.Array) -> Any:
            return self._loss(weights, jax.tree.map(lambda x: x[rows], samples))

        start = (params["actor"], params["head"], learner.critic), learner.optimizer
        dealt = _deal(key, self.epochs, self.minibatches, len(samples.targets))
        end, metrics = self._fit(loss, start, dealt, (samples,), batch.progress)
        (actor, head, critic), optimizer = end
        learner = learner._replace(critic=critic, optimizer=optimizer)
        return params | {"actor": actor, "head": head}, learner, metrics

    def _minibatch_size(self) -> int:
        return self.horizon * self.num_envs // self.minibatches

    def _samples(
        self, params: PyTree, learner: _Learner, lesson: Lesson, extras: PyTree
    ) -> tuple[_Learner, _Samples]:
        """The one place where rewards become advantages and value targets."""
        unit: Any = 1.0
        if learner.reward_scale is not None:
            done = lesson.terminated | lesson.truncated
            scale = learner.reward_scale.update(lesson.reward, done, self.gamma)
            unit, learner = scale.size, learner._replace(reward_scale=scale)

        encode = functools.partial(self._batch_features, params)
        if lesson.advantages is None:
            values = functools.partial(self._critic().values, learner.critic, learner.popart)
            lesson = lesson.replace(reward=lesson.reward / unit, value=lambda x: values(encode(x)))
            lesson = lesson.estimated()
        else:
            lesson = lesson.replace(targets=lesson.targets / unit)
        advantages = lesson.advantages
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        raw, log_prob = extras
        parts = [_Samples(encode(lesson.obs), raw, log_prob, advantages, lesson.targets)]
        if (steps := lesson.borrowed) is not None:
            as_own = jax.vmap(jax.vmap(functools.partial(self._as_own, params)))
            raw, log_prob = as_own(steps.obs, steps.action)
            targets = steps.targets / unit
            parts.append(_Samples(encode(steps.obs), raw, log_prob, steps.advantages, targets))
            parts = [
                part._replace(is_borrowed=jnp.full(part.targets.shape, part is parts[1]))
                for part in parts
            ]
        samples = jax.tree.map(lambda *x: jax.lax.collapse(jnp.concatenate(x), 0, 2), *parts)
        critic, popart, targets = self._critic().retarget(
            learner.critic, learner.popart, samples.targets, self.popart_rate
        )
        return learner._replace(critic=critic, popart=popart), samples._replace(targets=targets)

    def _as_own(self, params: PyTree, obs: PyTree, action: PyTree) -> tuple[PyTree, jax.Array]:
        """The extras of a step, had this policy chosen the action."""
        raw = self._head().to_raw(action)
        return raw, self._borrowed_log_prob(params["head"], self._outputs(params, obs), raw)

    def _borrowed_log_prob(self, free: PyTree, outputs: jax.Array, raw: PyTree) -> jax.Array:
        """Only the clipped action is known, so one at a bound stands for every sample beyond it."""
        return self._head().action_log_prob(free, outputs, self._head().to_action(raw))

    def _lesson(self, params: PyTree, learner: _Learner, batch: Batch) -> Lesson:
        def value(obs: PyTree) -> jax.Array:
            return self._value(learner, self._batch_features(params, obs), apply_batch)

        lesson = super()._lesson(params, learner, batch)
        return lesson.replace(value=value, gae_lambda=self.gae_lambda)

    def _loss(self, weights: PyTree, samples: _Samples) -> tuple[jax.Array, dict[str, jax.Array]]:
        (actor, free, critic), head = weights, self._head()
        outputs = apply_batch(self._actor(), actor, samples.features)
        values = self._critic().outputs(critic, samples.features)
        log_probs = jax.vmap(head.log_prob, (None, 0, 0))(free, outputs, samples.raw)
        if samples.is_borrowed is not None:
            borrowed = jax.vmap(self._borrowed_log_prob, (None, 0, 0))(free, outputs, samples.raw)
            log_probs = jnp.where(samples.is_borrowed, borrowed, log_probs)
        entropies = jax.vmap(head.entropy, (None, 0))(free, outputs)
        log_ratios = log_probs - samples.log_prob
        ratios = jnp.exp(jnp.where(log_ratios > 20, 20, log_ratios))  # ∞ has a NaN gradient
        policy_loss = rl.clipped_surrogate_pg_loss(ratios, samples.advantages, self.clip_range)
        value_loss, entropy = jnp.mean((values - samples.targets) ** 2), entropies.mean()
        metrics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": jnp.mean(ratios - 1 - log_ratios),
            "clip_fraction": jnp.mean(jnp.abs(ratios - 1) > self.clip_range, dtype=ratios.dtype),
        }
        return policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy, metrics

    # The networks.

    def _head(self) -> Head:
        return action_head(self.action_space, self.squash)

    def _actor(self) -> Architecture:
        return self.actor or MLP(self.hidden, self.activation, output_scale=0.01)

    def _critic(self) -> Critic:
        return Critic(self.critic or MLP(self.hidden, self.activation), self.popart)

    def _outputs(self, params: PyTree, obs: PyTree) -> jax.Array:
        return self._actor().apply(params["actor"], self._features(params, obs))

    def _batch_features(self, params: PyTree, obs: PyTree) -> jax.Array:
        return jax.vmap(jax.vmap(lambda obs: self._features(params, obs)))(obs)

    def _value(
        self, learner: _Learner, features: jax.Array, apply: Any = apply_plainly
    ) -> jax.Array:
        critic = replace(self._critic(), apply=apply)
        value = critic.values(learner.critic, learner.popart, features)
        return value if learner.reward_scale is None else value * learner.reward_scale.size


def _deal(key: jax.Array, epochs: int, minibatches: int, size: int) -> jax.Array:
    """The rows of each minibatch. In each epoch every one of `size` rows is used once.

    Rows are dealt like cards, each round starting at a random minibatch. A full shuffle would need
    a sort, which on a CPU took a quarter of the whole update.
    """
    rounds = size // minibatches
    bits = jax.random.bits(key, (epochs, 1, rounds), jnp.uint32)  # randint would hash three times
    starts = (bits >> 1).astype(jnp.int32) % minibatches
    seats = (starts + jnp.arange(minibatches)[None, :, None]) % minibatches
    return (seats + minibatches * jnp.arange(rounds)[None, None, :]).reshape(-1, rounds)
