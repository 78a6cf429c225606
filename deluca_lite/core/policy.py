"""An agent's policy as probabilities: `action_probs`, `log_prob`, and their defaults."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from deluca_lite.core import keys, lifecycle, spaces
from deluca_lite.core.tracing import PyTree, float_dtype


def action_probs(agent: Any, obs: Any) -> jax.Array:
    _check_no_memory(agent)
    if not spaces.is_finite_set(agent.action_space):
        raise ValueError(
            f"action_probs needs discrete actions, but {type(agent).__name__} has the action space "
            f"{agent.action_space}. Use log_prob(obs, action)."
        )
    return _action_probs(agent._pure(), agent._params(), _observations(agent, obs))


def log_prob(agent: Any, obs: Any, action: Any) -> jax.Array:
    _check_no_memory(agent)
    action = spaces.to_jax(agent.action_space, action, "action", batched=True)
    return _log_prob(agent._pure(), agent._params(), _observations(agent, obs), action)


def deterministic_probs(agent: Any, params: PyTree, obs: PyTree) -> jax.Array:
    noise = lifecycle.draw_noise(agent, keys.stream(0, "unused"))
    decision = agent.act(params, None, obs, noise, True)
    if decision.log_prob is not None:
        raise NotImplementedError(
            f"{type(agent).__name__} is stochastic but has no policy_probs()."
        )
    action = jnp.asarray(spaces.to_jax(agent.action_space, decision.action, "action"))
    return spaces.matches(agent.action_space, action).astype(float_dtype())


def discrete_log_prob(agent: Any, params: PyTree, obs: PyTree, action: PyTree) -> jax.Array:
    if not spaces.is_finite_set(agent.action_space):
        raise ValueError(
            f"{type(agent).__name__} has no probability density over its actions: it is "
            "deterministic, or defines no policy_log_prob()."
        )
    chosen = spaces.matches(agent.action_space, action)
    return jnp.log(jnp.where(chosen, agent.policy_probs(params, obs), 0).sum())


def _check_no_memory(agent: Any) -> None:
    if jax.tree.leaves(agent._state.live.memory):
        raise ValueError(
            f"{type(agent).__name__} has memory, so its action depends on the episode so far and "
            "one observation does not give its probabilities."
        )


def _observations(agent: Any, obs: Any) -> PyTree:
    return spaces.to_jax(agent.observation_space, obs, "observation", batched=True)


def _over_batch(function: Callable[..., jax.Array], agent: Any, obs: PyTree) -> Callable[..., Any]:
    """`function`, vmapped over the leading axes of `obs`."""
    space = agent.observation_space
    rank = 1 if space is None else jax.tree.leaves(spaces.example(space))[0].ndim
    for _ in range(jax.tree.leaves(obs)[0].ndim - rank):
        function = jax.vmap(function)
    return function


@jax.jit
def _action_probs(agent: Any, params: PyTree, obs: PyTree) -> jax.Array:
    return _over_batch(lambda obs: agent.policy_probs(params, obs), agent, obs)(obs)


@jax.jit
def _log_prob(agent: Any, params: PyTree, obs: PyTree, action: PyTree) -> jax.Array:
    return _over_batch(lambda *pair: agent.policy_log_prob(params, *pair), agent, obs)(obs, action)
