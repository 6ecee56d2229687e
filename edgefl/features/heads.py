"""What follows frozen features for each objective: the last layer, and the graph of its metrics."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from edgefl.compiler.graph import BATCH, Value
from edgefl.features.builder import Builder, Operations
from edgefl.objectives import Forecast, Objective
from edgefl_device.objectives.distance import BOXES
from edgefl_device.support.traits import TRAITS


def head(builder: Builder, features: Value, objective: Objective, outputs: int, name: str) -> dict[str, Value]:
    """The forward graph's outputs."""
    op, traits = builder.op, TRAITS[objective.kind]
    if traits.needs_threshold:
        return _detector(builder, features)
    weight, bias = builder.weight(f"{name}.weight", outputs, features.shape[1]), builder.weight(f"{name}.bias", outputs)
    scores = builder.graph.add("Gemm", features, weight, bias, shape=(BATCH, outputs), transB=1)
    if traits.has_targets:
        trivial = _trivial(builder, builder.x, builder.given, objective)
        scores = op("Add", op("Mul", scores, builder.given["<target deviation>"]), trivial)
    return {"scores": scores, "features": features}


def _detector(builder: Builder, features: Value) -> dict[str, Value]:
    """As `Detector.scores`. `untaught` is the score that it would have without the boxes."""
    op, graph, channels, width, blocks = builder.op, builder.graph, builder.x.shape[1], builder.width, []
    for name, block in builder.blocks.items():
        size = block.shape[1]
        mean, whitening = builder.weight(f"{name}.mean", size), builder.weight(f"{name}.whitening", size, size)
        blocks.append(builder.times(op("Sub", block, mean), whitening))
    whitened = graph.reshape(builder.joined(blocks), (BATCH, 1, width))
    low, high = (builder.weight(f"boxes.{name}", BOXES, width) for name in ("low", "high"))
    beyond = op("Sub", whitened, op("Min", op("Max", whitened, low), high))
    squares, ends = op("Mul", beyond, beyond), np.cumsum([0, *(block.shape[1] for block in blocks)]).tolist()
    distances = [builder.reduce("Sum", builder.part(squares, *span), keep=True) for span in pairwise(ends)]
    each = op("Div", builder.reduce("Max", builder.joined(distances, 2)), builder.given["<threshold>"])
    scores = builder.reduce("Min", each, keep=True)
    outputs = {"scores": scores, "features": features}
    if "level" in builder.blocks:  # only features that each belong to one channel can name it
        nearest = graph.reshape(op("Sub", 1, builder.above(each, scores)), (BATCH, BOXES, 1))
        by_row = graph.reshape(op("Mul", squares, nearest), (BATCH, BOXES * width // channels, channels))
        parts = op("Add", builder.reduce("Sum", by_row, 1), 1e-30)
        outputs["cause"] = op("Div", parts, builder.reduce("Sum", parts, keep=True))
    return outputs | {"untaught": builder.part(each, 0, 1)}


def metrics_graph(builder: Builder, objective: Objective, outputs: int) -> tuple[bytes, int]:
    """The sums of `Objective.tallies`, and how many there are."""
    own = Operations()
    graph, op = own.graph, own.op
    x = graph.input("x", builder.x.shape)
    targets, scores = (graph.input(name, (BATCH, outputs)) for name in ("targets", "scores"))
    given = {name: graph.input(value.name, value.shape) for name, value in builder.given.items()}
    if TRAITS[objective.kind].needs_threshold:
        alarm, normal, fault = own.above(scores, 1), own.above(0.5, targets), own.above(targets, 0.5)
        loss = op("Mul", scores, given["<threshold>"])
        tallies = [loss, alarm, normal, op("Mul", normal, alarm), fault, op("Mul", fault, alarm)]
    else:
        missing, guesses = op("IsNaN", targets), (scores, _trivial(own, x, given, objective))
        errors = [op("Where", missing, 0, op("Sub", guess, targets)) for guess in guesses]
        scaled = op("Div", errors[0], given["<target deviation>"])
        tallies = [own.reduce("Mean", op("Mul", scaled, scaled), keep=True), own.above(targets, -np.inf)]
        tallies += [size for error in errors for size in (op("Mul", error, error), op("Abs", error))]
    sums = own.reduce("Sum", own.joined(tallies), 0)
    return graph.serialize({"sums": sums}), sums.shape[0]


def _trivial(operations: Operations, x: Value, given: Mapping[str, Value], objective: Objective) -> Value:
    if not isinstance(objective, Forecast):
        return given["<target mean>"]
    last = operations.flat(operations.part(x, x.shape[2] - 1, x.shape[2])) if len(x.shape) == 3 else x
    return operations.picked(last, objective.channels * objective.horizon)
