"""A bank of filters in plain ONNX, for model.onnx and for a device without the native kernel."""

from itertools import groupby

from edgefl.compiler.graph import BATCH, Value
from edgefl.features.builder import Builder
from edgefl_device.program.filters import GROUP_FEATURES, LEAST_POWER, LEAST_WINS, RIVALS, TAPS, TIE, Bank, draw


def add_filters(builder: Builder, name: str, signals: Value, features: int) -> None:
    if (groups := features // GROUP_FEATURES) < 1 or signals.shape[2] < TAPS:
        return
    graph, index, (_, channels, length) = builder.graph, len(builder.banks), signals.shape
    bank = Bank((builder.seed + index) % 2**32, channels, length, groups)
    before = builder.joined([builder.part(signals, 0, 1), builder.part(signals, 0, length - 1)], axis=2)
    rows, filters = builder.joined([signals, builder.op("Sub", signals, before)]), draw(bank)
    taps, cuts = graph.input(f"taps{index}", filters.taps.shape), graph.input(f"cuts{index}", filters.cuts.shape)
    pooled = []
    for (dilation, padded), run in groupby(range(groups), lambda at: (filters.dilations[at], filters.padded[at])):
        start, count = (members := list(run))[0], len(members)
        own_taps, own_cuts = (builder.part(each, start, start + count, axis=0) for each in (taps, cuts))
        reach = TAPS // 2 * int(dilation)
        outputs = graph.add(
            "Conv",
            builder.picked(rows, filters.rows[members].ravel().tolist()),
            graph.reshape(own_taps, (count * RIVALS, *taps.shape[2:])),
            shape=(BATCH, count * RIVALS, length if padded else length - 2 * reach),
            dilations=[int(dilation)],
            group=count,
            pads=[reach * bool(padded)] * 2,
        )
        outputs = graph.reshape(outputs, (BATCH, count, RIVALS, outputs.shape[2]))
        pooled.append(builder.flat(_pooled(builder, outputs, graph.reshape(own_cuts, (count, RIVALS, 1)))))
    builder.blocks[name] = builder.joined(pooled)
    builder.banks.append(bank)


def _pooled(builder: Builder, outputs: Value, cuts: Value) -> Value:
    """[samples, groups, poolings × rivals], in the order of POOLINGS."""
    op, above = builder.op, builder.above
    wins = above(outputs, op("Sub", builder.reduce("Max", outputs, 2, keep=True), TIE))
    losses = above(op("Add", builder.reduce("Min", outputs, 2, keep=True), TIE), outputs)
    poolings = [
        builder.reduce("Mean", above(outputs, cuts)),
        op("Log", op("Add", builder.reduce("Mean", op("Mul", outputs, outputs)), LEAST_POWER)),
        builder.reduce("Max", outputs),
        op("Sqrt", op("Add", builder.reduce("Mean", op("Mul", wins, op("Relu", outputs))), LEAST_WINS)),
        op("Sqrt", builder.reduce("Mean", losses)),
    ]
    return builder.joined(poolings, axis=2)
