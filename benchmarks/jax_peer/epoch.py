"""A whole epoch under `jit` and `scan`, for a model given as edgefl's list of layers. It runs in JAX's environment.

The samples are normalised and laid out channels last beforehand, and the weights are stored as JAX reads them.
BatchNorm keeps no running statistics. Each line of input is a batch size, answered with an epoch's processor time.
"""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # XLA sizes its thread pools by this

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from jax import lax  # noqa: E402

NETWORK = json.loads(Path("layers.json").read_text())["training"]
LAYERS = NETWORK["layers"]
RATE, MOMENTUM = 0.01, 0.9


def arrange(layer: Any, _: Any, x: Any) -> Any:
    (run,) = layer["runs"]
    places = np.array([run["start"]])
    for length, stride, _ in run["axes"]:
        places = np.add.outer(places, stride * np.arange(length)).ravel()
    flat = x.reshape(len(x), -1)
    whole = (np.diff(places) == 1).all()
    return (flat[:, places[0] : places[-1] + 1] if whole else flat[:, places]).reshape(len(x), *layer["shape"])


def convolution(layer: Any, weights: Any, x: Any) -> Any:
    kernel, padding = weights[layer["weight"]], [(each, each) for each in layer["padding"]]
    if tuple(layer["kernel"]) == x.shape[1:3] and layer["size"] == [1, 1]:
        y = (x.reshape(len(x), -1) @ kernel.reshape(-1, layer["outputs"]))[:, None, None]
    else:
        order = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(
            x, kernel, layer["stride"], padding, None, layer["dilation"], order, layer["groups"]
        )
    return y + weights[layer["bias"]] if layer["bias"] else y


def pool(layer: Any, _: Any, x: Any) -> Any:
    if layer["average"]:
        return x.mean((1, 2), keepdims=True)
    (rows, columns), (down, across) = layer["size"], layer["kernel"]
    return x[:, : rows * down, : columns * across].reshape(len(x), rows, down, columns, across, -1).max((2, 4))


def norm(axes: tuple[int, ...], layer: Any, weights: Any, x: Any) -> Any:
    normal = (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + layer["epsilon"])
    return normal * weights[layer["weight"]] + weights[layer["bias"]]


def lstm(layer: Any, weights: Any, x: Any) -> Any:
    into, onward = (weights[name] for name in layer["weights"])

    def step(state: Any, given: Any) -> Any:
        enter, forget, fresh, leave = jnp.split(given + state[0] @ onward, 4, axis=1)
        cell = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(fresh)
        hidden = jax.nn.sigmoid(leave) * jnp.tanh(cell)
        return (hidden, cell), hidden

    zeros, given = jnp.zeros((len(x), layer["hidden"])), x[:, 0].swapaxes(0, 1) @ into
    return lax.scan(step, (zeros, zeros), given + sum(weights[name] for name in layer["biases"]))[1].swapaxes(0, 1)[
        :, None
    ]


RULES = {
    "Arrange": arrange,
    "Convolution": convolution,
    "Pool": pool,
    "BatchNorm": partial(norm, (0, 1, 2)),
    "GroupNorm": partial(norm, (1, 2, 3)),
    "Activation": lambda layer, _, x: jax.nn.relu6(x) if layer["b"] == 6 else jax.nn.relu(x),
    "Add": lambda layer, _, first, second: first + second,
    "Recurrent": lstm,
}


def loss(weights: Any, x: Any, labels: Any) -> Any:
    tensors = [x]
    for layer in LAYERS:
        ready = layer["kind"] == "Arrange" and layer["sources"] == [0]
        tensors.append(x if ready else RULES[layer["kind"]](layer, weights, *(tensors[n] for n in layer["sources"])))
    shares = jax.nn.log_softmax(tensors[NETWORK["outputs"]][:, 0, 0])
    return -(shares * jax.nn.one_hot(labels, shares.shape[1])).sum(1).mean()


@partial(jax.jit, static_argnums=3)
def epoch(weights: Any, x: Any, labels: Any, batch_size: int, order: Any) -> Any:
    def step(state: Any, batch: Any) -> Any:
        gradient = jax.grad(loss)(state[0], x[batch], labels[batch])
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, state[1], gradient)
        return (jax.tree.map(lambda w, v: w - RATE * v, state[0], velocity), velocity), None

    return lax.scan(step, (weights, jax.tree.map(jnp.zeros_like, weights)), order.reshape(-1, batch_size))[0][0]


def main() -> None:
    weights, data = dict(np.load("weights.npz")), np.load("data.npz")
    for layer in LAYERS:
        if layer["kind"] == "Convolution":
            weights[layer["weight"]] = (
                weights[layer["weight"]].reshape(layer["outputs"], -1, *layer["kernel"]).transpose(2, 3, 1, 0)
            )
        weights |= {name: weights[name].T for name in layer.get("weights", ())}
    x = data["x"].reshape(len(data["x"]), 1, 1, -1)
    given = jax.device_put(
        (weights, arrange(LAYERS[0], None, x) if LAYERS[0]["kind"] == "Arrange" else x, data["labels"])
    )
    random = np.random.default_rng(0)
    for line in sys.stdin:
        start = time.process_time()
        if batch_size := int(line):
            jax.block_until_ready(epoch(*given, batch_size, random.permutation(len(x))))
            print(time.process_time() - start, flush=True)
        else:
            print(float(jax.jit(loss)(given[0], given[1][:10], given[2][:10])), flush=True)


if __name__ == "__main__":
    main()
