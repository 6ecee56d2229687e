"""nn.LSTM and nn.GRU."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from edgefl.compiler.native.functions import FUNCTIONS, is_ids, only_if
from edgefl.compiler.native.sketch import Items, Sketch
from edgefl_device.engines.native.layers import Recurrent


def _recurrent(
    gates: int,
    sketch: Sketch,
    input: Tensor,
    start: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    biased: bool,
    depth: int,
    dropout: float,
    training: bool,
    both_ways: bool,
    batch_first: bool,
) -> tuple[Tensor, Tensor, None]:
    """The outputs and each layer's last state. An LSTM's last cells are not kept."""
    states, each = [start] if isinstance(start, Tensor) else start, 4 if biased else 2
    only_if(
        not any(is_ids(sketch, state) or state.any() or id(state) in sketch.names for state in states),
        "starts a recurrent layer from a state of its own",
    )
    only_if(input.ndim == 3 and len(parameters) == each * depth * (1 + both_ways), "has an unusual recurrent layer")
    names, ids, last = iter(map(sketch.name, parameters)), input if batch_first else input.transpose(0, 1), []
    for level in range(depth):
        if level:
            ids = FUNCTIONS["dropout"](sketch, ids, dropout, training)
        x, directions = sketch.tensor(Items(ids).only[None]), []
        for backwards in (False, True)[: 1 + both_ways]:
            weights, biases = (next(names), next(names)), (next(names), next(names)) if biased else (None, None)
            layer = Recurrent(
                sources=(x,),
                gates=gates,
                hidden=states[0].shape[-1],
                backwards=backwards,
                weights=weights,
                biases=biases,
            )
            directions.append(sketch.both(sketch.add(layer))[:, 0])
            last.append(directions[-1][:, 0 if backwards else -1])
        ids = torch.cat(directions, 2)
    return ids if batch_first else ids.transpose(0, 1), torch.stack(last), None


FUNCTIONS.update(lstm=partial(_recurrent, 4), gru=partial(_recurrent, 3))
