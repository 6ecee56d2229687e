"""Plain values, and a random layer over them (Rahimi and Recht, 2007)."""

import numpy as np

from edgefl.compiler.graph import Value
from edgefl.features.builder import Builder
from edgefl_broker.errors import EdgeflError

_BIAS = 0.7  # deviations
_MOST_DRAWN = 1 << 23  # random weights of one layer


def add_table(builder: Builder, values: Value, features: int) -> None:
    values = add_plain(builder, values, features // 2)
    add_layer(builder, [values], features - builder.width, "Relu")


def add_plain(builder: Builder, values: Value, most: int) -> Value:
    """Beyond `most`, random mixtures of them, which keep distances (Johnson and Lindenstrauss, 1984)."""
    if values.shape[1] > most:
        values = builder.times(values, builder.constant("plain.weight", _directions(builder, values.shape[1], most)))
    builder.blocks["plain"] = values
    return values


def add_layer(builder: Builder, sources: list[Value], width: int, activation: str) -> None:
    """Most units read the first source, and a fifth of them any other."""
    if width < 1:
        return
    units, others = [], width // 5 if len(sources) > 1 else 0
    for index, (source, count) in enumerate(zip(sources, (width - others, others), strict=False)):
        if count:
            weight = builder.constant(f"layer{index}.weight", _directions(builder, source.shape[1], count))
            bias = builder.constant(f"layer{index}.bias", _BIAS * builder.random.normal(size=count))
            units.append(builder.op(activation, builder.op("Add", builder.times(source, weight), bias)))
    builder.blocks["layer"] = builder.joined(units)


def _directions(builder: Builder, inputs: int, count: int) -> np.ndarray:
    if inputs * count > _MOST_DRAWN:
        raise EdgeflError(
            f"A sample has {inputs:,} values, too many to mix into {count:,} features. Give their layout in "
            f"data.shape, name fewer columns, or set model.args = {{ features = {2 * _MOST_DRAWN // inputs} }}."
        )
    directions = builder.random.normal(size=(inputs, count))
    return np.asarray(directions / np.linalg.norm(directions, axis=0))
