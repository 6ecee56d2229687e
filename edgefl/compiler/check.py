"""Runs each graph on ONNX Runtime and compares it with plain torch, before any device sees it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from edgefl.compiler import tracing
from edgefl.compiler.probed import ProbedModule
from edgefl.compiler.recorder import EagerMode
from edgefl.compiler.tracing import Tensors
from edgefl_broker.errors import EdgeflError
from edgefl_device.engines.agreement import differing, nudged, unsteadiness
from edgefl_device.engines.onnx.session import CPU, open_session, runtime_errors
from edgefl_device.program import Program

_BATCH = 5  # not a size that was traced
_ATTEMPTS = 3  # rounding can tip a ReLU or a maximum the other way, in a small model not for several batches


def check(program: Program, probed: ProbedModule, mask_axes: Sequence[int]) -> None:
    names = {f"gradient{index}": f'the gradient of "{slot.name}"' for index, slot in enumerate(program.weights)}
    names |= {f"new_buffer{index}": f'"{slot.name}"' for index, slot in enumerate(program.buffers)}
    for name, graph in program.graphs.items():
        if name.startswith("forward"):
            wrong = _mismatch(graph, lambda: _forward_case(probed))
        elif name == "metrics":
            wrong = _mismatch(
                graph, lambda: ((inputs := tracing.metrics_inputs(probed, _BATCH)), tracing.metrics(probed, inputs))
            )
        else:
            wrong = _mismatch(graph, lambda: _gradient_case(probed, program.prototypes, mask_axes))
        if wrong:
            raise EdgeflError(
                f"The compiled model differs from torch in {names.get(wrong, f'its {wrong}')}. Does it leave torch for "
                "NumPy, or keep state outside its buffers? If not, please report this model as a bug."
            )


def _mismatch(graph: bytes, case: Callable[[], tuple[Tensors, Tensors]]) -> str | None:
    """The last output that is wrong: with gradients, the one nearest to the cause."""
    session = open_session(graph, 1, CPU)
    for _ in range(_ATTEMPTS):
        inputs, expected = ({name: each.detach().float().numpy() for name, each in part.items()} for part in case())
        if not all(np.isfinite(each).all() for each in expected.values()):
            raise EdgeflError(
                "The model or its loss gives NaN or infinity in torch itself, on random samples, so it cannot train."
            )
        with runtime_errors():
            actual = dict(zip(expected, session.run(list(expected), inputs), strict=True))
        # Some gradients are zero but for rounding, such as that of a bias before a norm.
        floor = 1e-2 * max((_norm(each) for name, each in expected.items() if name.startswith("gradient")), default=1)
        sizes = {name: max(_norm(each), floor) for name, each in expected.items()}
        if not (wrong := differing(actual, expected, sizes)):
            return None
    with runtime_errors():
        shaken = inputs | {name: nudged(inputs[name]) for name in inputs.keys() & {"x"}}
        again = dict(zip(expected, session.run(list(expected), shaken), strict=True))
    wrong = differing(actual, expected, sizes, unsteadiness(actual, again, sizes))
    return wrong[-1] if wrong else None


def _norm(array: Any) -> float:
    return float(np.linalg.norm(array))


def _forward_case(probed: ProbedModule) -> tuple[Tensors, Tensors]:
    probed.reset(training=False)
    inputs = {"x": probed.samples(_BATCH), **tracing.slot_inputs(probed)}
    return inputs, tracing.forward(probed, inputs)


def _gradient_case(probed: ProbedModule, prototypes: bool, mask_axes: Sequence[int]) -> tuple[Tensors, Tensors]:
    probed.reset(training=True)
    inputs = tracing.training_inputs(probed, _BATCH, prototypes)
    before = {name: tensor.clone() for name, tensor in inputs.items()}
    with _Draws() as draws:
        scores, features = tracing.training_forward(probed, inputs)
    for index, (mask, axis) in enumerate(zip(draws.masks, mask_axes, strict=True)):
        before[f"mask{index}"] = mask.reshape(mask.shape[:axis].numel(), _BATCH, -1).transpose(0, 1).flatten(1)
    loss = probed.objective.loss(scores, tracing.batch_of(probed, inputs)).sum()
    if prototypes:
        loss = loss + (inputs["pull"] * (features.reshape(_BATCH, -1) - inputs["prototypes"]) ** 2).sum()
    weights = [inputs[f"weight{index}"] for index in range(len(probed.weights))]
    gradients = {f"gradient{index}": each for index, each in enumerate(torch.autograd.grad(loss / _BATCH, weights))}
    return before, {"loss": loss, **gradients, **tracing.new_buffers(probed)}


class _Draws(EagerMode):
    """Keeps the dropout masks that torch draws."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.masks: list[torch.Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.ops.aten.bernoulli_.float, torch.ops.aten.bernoulli.p):
            self.masks.append(result.clone())
        return result
