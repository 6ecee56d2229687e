"""A model.onnx on the native engine."""

from collections.abc import Callable

from edgefl_device.engines.native.engine import NativeEngine
from edgefl_device.engines.native.graphs import GraphRunner
from edgefl_device.engines.native.layer_list import UncoveredError, read_layers
from edgefl_device.engines.native.store import kernel_image, predicting_image
from edgefl_device.program import onnx_messages
from edgefl_device.program.native_note import noted_program, noted_values
from edgefl_device.support.payloads import Floats
from edgefl_kernels.training.cpu import Cpu
from edgefl_kernels.training.machine import Machine

Output = Callable[[Floats], Floats]


def native_outputs(
    file: bytes, note: str, target: Cpu, threads: int, *, compiles: bool
) -> tuple[tuple[int, ...], dict[str, Output]]:
    """A sample's shape, and what computes each output. Raises UncoveredError, or OSError where no such code may run."""
    try:
        graph = onnx_messages.parsed(file).graph
        names = [output.name for output in graph.output]
        if (program := noted_program(note, graph)).frozen:
            machine = Machine(kernel_image("graphs", target, compiles=compiles))
            runners = (GraphRunner(graph, name, {}, program.banks, target, machine, threads) for name in names)
            return program.shape, dict(zip(names, runners, strict=True))
        del graph  # it is a copy of all the weights
        layers, machine = read_layers(program), Machine(predicting_image(program, file, target, compiles=compiles))
        values = noted_values(program, file)
    except (ValueError, LookupError) as error:
        raise UncoveredError(str(error)) from error
    predictor = NativeEngine(program, layers, target, machine, threads=threads).predictor(values)
    return program.shape, {name: predictor.causes if name == "cause" else predictor.scores for name in names}
