from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from support import as_if_on

from deluca_lite import nets
from deluca_lite.nets.batched import apply_batch

close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
X = np.array([0.5, -1, 2])
SPACE = spaces.Dict({"cell": spaces.Discrete(3, start=1), "position": spaces.Box(-1, 1, (2,))})


def initialised(network, inputs, outputs):
    key = jax.random.key(0, impl="philox4x32")
    return jax.device_get(jax.jit(network.init, static_argnums=(1, 2))(key, inputs, outputs))


def dense(layer, x):
    return x @ layer["w"] + layer["b"]


def test_mlp_starts_orthogonal_and_applies_its_layers():
    mlp = nets.MLP((5,), "tanh", output_scale=0.1)
    hidden, last = initialised(mlp, 3, 2)
    close(hidden["w"] @ hidden["w"].T, 2 * np.eye(3))
    close(last["w"].T @ last["w"], 0.01 * np.eye(2))
    hidden["b"], last["b"] = np.arange(5.0) / 5, np.ones(2)
    close(jax.jit(mlp.apply)([hidden, last], X), dense(last, np.tanh(dense(hidden, X))))


def test_an_mlp_without_hidden_layers_is_linear():
    (layer,) = initialised(nets.MLP(()), 3, 2)
    close(jax.jit(nets.MLP(()).apply)([layer], X), dense(layer, X))


def test_architectures_compare_by_value():
    def build(sizes):
        return {
            nets.MLP(sizes),
            nets.Dueling(sizes, value=nets.MLP(sizes)),
            nets.dict_encoder(SPACE, {"cell": sizes}),
            nets.Network(equinox_init, equinox_apply),
        }

    assert build([8, 4]) == build(np.array([8, 4]))
    assert len(build((8, 4)) | build((8, 5))) == 7


def equinox_init(key, input_size, output_size):
    # Wrapped in Partial, the activations are not leaves, so the model is a pytree of arrays.
    tanh, identity = jax.tree_util.Partial(jnp.tanh), jax.tree_util.Partial(jnp.positive)
    return eqx.nn.MLP(input_size, output_size, 8, 1, tanh, identity, key=key)


def equinox_apply(model, x):
    return model(x)


def test_an_equinox_model_learns_through_a_head():
    network, head = nets.Network(equinox_init, equinox_apply), nets.action_head(spaces.Discrete(3))
    optimizer = optax.sgd(0.5)

    def step(model, _):
        loss, grads = jax.value_and_grad(lambda m: -head.log_prob({}, network.apply(m, X), 2))(
            model
        )
        updates, _ = optimizer.update(grads, optimizer.init(model))
        return optax.apply_updates(model, updates), loss

    _, losses = jax.lax.scan(step, initialised(network, 3, head.size), length=50)
    assert losses[0] > 0.5
    assert losses[-1] < 0.02


def test_dueling_centres_the_action_axis_alone():
    close(jax.jit(nets.dueling_q)(0, [[1, 3], [10, 30]]), [[-1, 1], [-10, 10]])
    close(jax.jit(nets.dueling_q)([1, 2], [[1, 3], [10, 30]]), [[0, 2], [-8, 12]])


@pytest.mark.parametrize("quantiles", [None, 3])
def test_dueling_streams(quantiles):
    network = nets.Dueling((4,), "tanh", nets.MLP(()), nets.MLP((6,), "relu"), quantiles)
    rows = quantiles or 1
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), 3, 2 * rows))
    params = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), shapes)
    features = np.tanh(dense(params["shared"][0], X))
    value = dense(params["value"][0], features)
    first, second = params["advantage"]
    advantages = dense(second, np.maximum(dense(first, features), 0)).reshape(rows, 2)
    q = value[:, None] + advantages - advantages.mean(1, keepdims=True)
    probs = np.exp(q.mean(0)) / np.exp(q.mean(0)).sum()
    streams = jax.jit(network.streams)(params, X)
    for ours, expected in zip(streams, (value, advantages, q, probs), strict=True):
        assert ours.shape == expected.squeeze().shape
        close(ours, expected.squeeze())
    close(jax.jit(network.apply)(params, X), q.ravel())


def test_encoding_matches_gymnasium():
    space = spaces.Dict(
        {
            "pixels": spaces.Box(0, 255, (2, 3), np.uint8),
            "nested": spaces.Tuple([SPACE, spaces.MultiBinary((2, 2))]),
            "dials": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 2]]),
        },
        seed=0,
    )
    encoder = nets.observation_encoder(space)
    assert encoder.size == spaces.flatdim(space)
    encode = jax.jit(encoder)
    for _ in range(30):
        obs = space.sample()
        close(encode(obs), spaces.flatten(space, obs))


def test_each_key_has_its_own_layers():
    network = nets.dict_encoder(SPACE, {"position": (4,)}, trunk=nets.MLP(()))
    params = initialised(network, 5, 2)
    x = jax.jit(nets.observation_encoder(SPACE))({"position": X[:2], "cell": 3})
    features = np.r_[0, 0, 1, np.tanh(dense(params["branches"]["position"][0], X[:2]))]
    close(jax.jit(network.features)(params, x), features)
    close(jax.jit(network.apply)(params, x), dense(params["trunk"][0], features))


def test_parameters_have_the_default_dtype():
    network = nets.dict_encoder(SPACE, trunk=nets.Dueling())
    with jax.enable_x64():
        params = jax.eval_shape(lambda: network.init(jax.random.key(0), 5, 2))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(params)} == {"float64"}


@pytest.mark.parametrize(
    ("call", "error", "reason"),
    [
        (lambda: nets.MLP(64), ValueError, "sequence of positive integers"),
        (lambda: nets.MLP((64, 0)), ValueError, "sequence of positive integers"),
        (lambda: nets.MLP(activation="rleu"), ValueError, "relu"),
        (lambda: nets.MLP(()).apply([{"w": np.eye(2), "b": X[:2]}], X), ValueError, r"shape \[2\]"),
        (lambda: nets.Dueling(quantiles=3).init(None, 2, 4), ValueError, "quantiles × actions"),
        (lambda: nets.dueling_q(X, np.ones((2, 3))), ValueError, "shapes"),
        (lambda: nets.dict_encoder(SPACE, {"cel": (4,)}), ValueError, "'cel'"),
        (lambda: nets.dict_encoder(SPACE).init(None, 4, 1), ValueError, "5 features"),
        (lambda: nets.dict_encoder(SPACE["cell"]), TypeError, "Dict space"),
        (lambda: nets.observation_encoder(spaces.Text(3)), TypeError, "Cannot encode"),
        (lambda: nets.observation_encoder(SPACE["cell"])(0), ValueError, r"from \[1\] to \[3\]"),
        (lambda: nets.observation_encoder(SPACE["position"])(X), ValueError, r"shape \[2\]"),
    ],
)
def test_bad_input_is_refused(call, error, reason):
    with pytest.raises(error, match=reason):
        call()


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@jax.default_matmul_precision("highest")
def test_a_batch_has_the_values_and_gradients_of_vmap(backend):
    other = nets.Network(equinox_init, equinox_apply)
    network = nets.Dueling((9,), "tanh", other, nets.MLP((5,), "elu"), quantiles=2)
    inputs = np.random.default_rng(0).normal(size=(7, 3))

    def measure(apply):
        total = jax.value_and_grad(
            lambda *arguments: jnp.sin(apply(*arguments)).sum(0) @ np.arange(6), (0, 1)
        )
        return jax.jit(total)(params, inputs)

    params = initialised(network, 3, 6)
    expected = measure(jax.vmap(network.apply, (None, 0)))
    with as_if_on(backend):
        jax.tree.map(close, measure(partial(apply_batch, network)), expected)


@pytest.mark.parametrize("rows", [384, 200])
@jax.default_matmul_precision("highest")  # a GPU rounds the two ways apart
def test_gradients_summed_over_blocks_of_rows_are_those_of_vmap(rows, monkeypatch):
    monkeypatch.setattr("deluca_lite.nets.batched.has_tiled_kernels", lambda: True)
    network = nets.MLP((32, 48, 32))
    params, inputs = initialised(network, 3, 2), np.random.default_rng(0).normal(size=(rows, 3))

    def gradient(apply):
        return jax.jit(jax.grad(lambda params: jnp.sin(apply(params, inputs)).mean()))(params)

    expected = gradient(jax.vmap(network.apply, (None, 0)))
    jax.tree.map(close, gradient(partial(apply_batch, network)), expected)
