"""Learning beside another agent: caring about its rewards, and using its experience."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from deluca_lite.rl._checks import fraction, per_step, same_shape, shaped, within
from deluca_lite.rl.episodes import episode_ends, gae
from deluca_lite.rl.returns import accumulate

_MIN_STD = 1e-4


class Welfare(NamedTuple):
    """The reshaped rewards [T], and the `gap` to pass in with the steps that follow."""

    rewards: Array
    gap: Array


def inequity_aversion(
    rewards: ArrayLike,
    other_rewards: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    alpha: ArrayLike,
    beta: ArrayLike,
    decay: ArrayLike,
    gap: ArrayLike = 0.0,
) -> Welfare:
    """r_t − α max(−Δ_t, 0) − β max(Δ_t, 0): envy and guilt (Hughes et al. 2018).

    Δ_t = decay · Δ_{t−1} + r_t − other_t is the gap between the players' smoothed rewards, and
    restarts with each episode. `decay` is the paper's γλ. If the first step continues an
    episode, pass the `gap` that the call on the earlier steps returned.
    """
    rewards, other_rewards = same_shape("T", rewards=rewards, other_rewards=other_rewards)
    within("alpha", alpha, 0.0, why="It is the penalty for being behind.")
    within("beta", beta, 0.0, why="It is the penalty for being ahead.")
    alpha, beta, gap = same_shape("", alpha=alpha, beta=beta, gap=gap)
    _, ended = episode_ends(terminated, truncated, len(rewards))
    starts = jnp.pad(ended, (1, 0))
    decays = jnp.where(starts[:-1], 0.0, fraction("decay", decay))
    gaps = accumulate(rewards - other_rewards, decays, gap, reverse=False)
    welfare = rewards - alpha * jnp.maximum(-gaps, 0.0) - beta * jnp.maximum(gaps, 0.0)
    return Welfare(welfare, jnp.where(starts[-1], 0.0, gaps[-1] if len(gaps) else gap))


def other_agent_advantages(
    rewards: ArrayLike,
    other_values: ArrayLike,
    other_next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: ArrayLike,
    lambda_: ArrayLike,
    positive_only: bool = False,
    valid: ArrayLike | None = None,
) -> Array:
    """GAE of another agent's steps under its own values, as (A − mean) / max(std, 1e-4).

    `positive_only` floors the result at 0, so that only its better actions are imitated. Steps
    where `valid` is false, such as padding, get 0, cut the trace and count in neither statistic.
    """
    steps = same_shape(
        "T", rewards=rewards, other_values=other_values, other_next_values=other_next_values
    )
    counted = per_step("valid", True if valid is None else valid, len(steps[0])) != 0
    _, ended = episode_ends(terminated, truncated, len(counted))
    rewards, values, next_values = (jnp.where(counted, each, 0.0) for each in steps)
    advantages, _ = gae(rewards, values, next_values, terminated, ended | ~counted, gamma, lambda_)
    spread = jnp.sqrt(jnp.maximum(advantages.var(where=counted), _MIN_STD**2))
    scores = jnp.where(counted, (advantages - advantages.mean(where=counted)) / spread, 0.0)
    return jnp.where(positive_only, jnp.maximum(scores, 0.0), scores)


def clipped_ratio_targets(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    log_probs: ArrayLike,
    other_log_probs: ArrayLike,
    gamma: ArrayLike,
    max_ratio: ArrayLike = 1.0,
) -> Array:
    """The learner's value targets V + ρ(r + γV′ − V) on another agent's steps.

    ρ = min(exp(log_probs − other_log_probs), max_ratio). The values are the learner's own. The
    target looks one step ahead, so a time-out needs no flag.
    """
    rewards, values, next_values, terminated, log_probs, other_log_probs = same_shape(
        "T",
        rewards=rewards,
        values=values,
        next_values=next_values,
        terminated=terminated,
        log_probs=log_probs,
        other_log_probs=other_log_probs,
    )
    within("max_ratio", max_ratio, 0.0)
    # Clipped before the exponential, whose overflow would make the gradient NaN.
    log_limit = jnp.log(shaped("max_ratio", max_ratio, ()))
    ratios = jnp.exp(jnp.minimum(log_probs - other_log_probs, log_limit))
    tails = fraction("gamma", gamma) * jnp.where(terminated != 0, 0.0, next_values)
    return values + ratios * (rewards + tails - values)
