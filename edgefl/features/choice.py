"""From the shape of a fleet's samples to a frozen program."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgefl.features.builder import Builder
from edgefl.features.encoder import add_encoder
from edgefl.features.heads import head, metrics_graph
from edgefl.features.images import add_pictures
from edgefl.features.signals import add_channel_statistics, add_signals
from edgefl.features.tables import add_plain, add_table
from edgefl.objectives import Objective
from edgefl_broker.errors import EdgeflError
from edgefl_device.objectives.distance import LEVEL
from edgefl_device.objectives.feature_sums import MOST_FEATURES
from edgefl_device.program import Program, Values, lay_out
from edgefl_device.support.traits import TRAITS

_FEATURES = 1080  # two sums of so many take under 5 MB
_SHORT_WINDOW, _FOR_EACH_OCTAVE, _OF_LONG_WINDOWS = 128, 400, 2160  # a longer one has more scales to cover
_OF_PICTURES, _OF_A_DETECTOR = 1625, 640
_FOR_EACH_VALUE, _FEWEST = 64, 256  # a narrow table needs no more
_MOST_WEIGHTS = 1 << 21  # of the head; a device sends 16 bytes for each


@dataclass(frozen=True)
class Layout:
    """What a program must fit."""

    shape: tuple[int, ...]
    outputs: int
    objective: Objective
    given: Mapping[str, ArrayLike]  # the scaling, and the objective's constants
    seed: int


def automatic_program(layout: Layout, args: Mapping[str, Any]) -> tuple[Program, Values]:
    builder, traits = Builder(layout.shape, layout.given, layout.seed), TRAITS[layout.objective.kind]
    x, features = builder.normalised(), _feature_count(layout, args)
    is_window = len(layout.shape) == 2 and layout.shape[1] > 1
    if len(layout.shape) == 3 and min(layout.shape[1:]) > 0 and sorted(layout.shape)[1] >= 3:
        add_pictures(builder, x, features)
    elif not traits.needs_threshold:
        add_signals(builder, x, features, traits) if is_window else add_table(builder, builder.flat(x), features)
    elif is_window:
        add_channel_statistics(builder, x, features)
    elif math.prod(layout.shape) == layout.shape[0] <= max(features, _FEATURES):
        builder.blocks[LEVEL] = builder.flat(x)
    else:
        add_plain(builder, builder.flat(x), features)
    return _finished(builder, layout, "head", 0)


def encoder_program(layout: Layout, program: Program, values: Values) -> tuple[Program, Values]:
    """That model with all of its layers frozen, and a new last one."""
    given = {slot.name: slot.view(values.constants) for slot in program.given_constants[:2]}  # ids are not scaled
    builder = Builder(layout.shape, {**layout.given, **given}, layout.seed)
    return _finished(builder, layout, add_encoder(builder, program, values), program.sample_bytes)


def _feature_count(layout: Layout, args: Mapping[str, Any]) -> int:
    if unknown := sorted(args.keys() - {"features"}):
        raise EdgeflError(f'model.args: "auto" has no option "{unknown[0]}", only features.')
    if (count := args.get("features")) is not None:
        if type(count) is not int or not 8 <= count <= MOST_FEATURES:
            raise EdgeflError(f"model.args.features must be a whole number from 8 to {MOST_FEATURES}, not {count!r}.")
        return count
    if TRAITS[layout.objective.kind].needs_threshold:
        return _OF_A_DETECTOR
    usual = _OF_PICTURES if len(layout.shape) == 3 else _FEATURES
    if len(layout.shape) == 2 and layout.shape[1] > _SHORT_WINDOW:
        usual = min(usual + int(_FOR_EACH_OCTAVE * math.log2(layout.shape[1] / _SHORT_WINDOW)), _OF_LONG_WINDOWS)
    return min(usual, max(_FOR_EACH_VALUE * math.prod(layout.shape), _FEWEST), _MOST_WEIGHTS // layout.outputs)


def _finished(builder: Builder, layout: Layout, name: str, sample_bytes: int) -> tuple[Program, Values]:
    graph, objective, width = builder.graph, layout.objective, builder.width
    if width > MOST_FEATURES or width * layout.outputs > 4 * _MOST_WEIGHTS:
        raise EdgeflError(
            f"ridge cannot sum {width:,} features for {layout.outputs:,} outputs. It takes at most {MOST_FEATURES:,}, "
            f"and {4 * _MOST_WEIGHTS:,} for all outputs together. Use fewer channels or a narrower model."
        )
    outputs = head(builder, builder.joined(list(builder.blocks.values())), objective, layout.outputs, name)
    graphs, metrics = {"forward": graph.serialize(outputs)}, 0
    if not objective.labelled:
        graphs["metrics"], metrics = metrics_graph(builder, objective, layout.outputs)
    program = Program(
        shape=layout.shape,
        outputs=layout.outputs,
        feature_width=width,
        weights=lay_out(builder.weights),
        buffers=(),
        constants=lay_out((own, array.shape) for own, array in builder.constants.items()),
        head=None,
        masks=(),
        batch_statistics=False,
        cached_features=True,
        prototypes=False,
        sample_bytes=max(graph.sample_bytes(outputs), sample_bytes),
        graphs=graphs,
        loss=objective.loss_name,
        metrics=metrics,
        own_scaling=objective.own_scaling,
        blocks=tuple((own, block.shape[1]) for own, block in builder.blocks.items()),
        banks=tuple(builder.banks),
    )
    constants = np.concatenate([array.ravel() for array in builder.constants.values()])
    return program, Values(np.zeros(program.weight_count, np.float32), np.zeros(0, np.float32), constants)
