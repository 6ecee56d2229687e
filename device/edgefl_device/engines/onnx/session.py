"""ONNX Runtime, set up for small graphs that run many times."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.support.process import resident_memory

CPU = "CPUExecutionProvider"

Arrays = Mapping[str, NDArray[np.float32]]
Session: TypeAlias = Any


def onnx_runtime() -> Any:
    """It takes 18 MB, which a device that runs all natively is spared."""
    return import_module("onnxruntime")


def find_provider(name: str | None) -> str:
    """The full name of an installed execution provider, from that or a short one such as "cuda"."""
    if name in (None, CPU):
        return CPU
    short = {full.removesuffix("ExecutionProvider").lower(): full for full in onnx_runtime().get_available_providers()}
    if (wanted := str(name).lower().removesuffix("executionprovider")) not in short:
        raise EdgeflError(
            f'This ONNX Runtime has no execution provider "{name}", only {", ".join(short)}. '
            "For CUDA or TensorRT, replace onnxruntime with onnxruntime-gpu."
        )
    return str(short[wanted])


def sealed_options() -> Any:
    """A graph from the coordinator could otherwise name any file under the working folder as its weights."""
    options = onnx_runtime().SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    return options


def session_options(threads: int, *, small: bool = False) -> Any:
    options = sealed_options()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    # The highest level only repacks constant weights, which a graph that trains does not have.
    options.graph_optimization_level = onnx_runtime().GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.enable_mem_pattern = small  # a planned block saves a few microseconds a run, and doubles the activations
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


@contextmanager
def runtime_errors() -> Iterator[None]:
    """ONNX Runtime's exceptions share no base class of their own."""
    try:
        yield
    except Exception as error:
        raise EdgeflError(f"ONNX Runtime could not run the program: {error}") from error


def _provider_options(provider: str, memory: int | None) -> dict[str, str]:
    """A Jetson's GPU takes its memory from the board's, so it gets what this process has left of the limit."""
    if memory is None:
        return {}
    room = str(max(memory - resident_memory(), memory // 4))
    frugal = {"arena_extend_strategy": "kSameAsRequested", "cudnn_conv_use_max_workspace": "0"}
    return {
        "CUDAExecutionProvider": {"gpu_mem_limit": room, "cudnn_conv_algo_search": "HEURISTIC", **frugal},
        "TensorrtExecutionProvider": {"trt_max_workspace_size": room},
    }.get(provider, {})


def open_session(
    graph: bytes, threads: int, provider: str, *, small: bool = False, frozen: bool = False, memory: int | None = None
) -> Session:
    """A `frozen` graph has its weights built in. `memory` limits the device."""
    options = session_options(threads, small=small)
    if frozen:
        options.graph_optimization_level = onnx_runtime().GraphOptimizationLevel.ORT_ENABLE_ALL
    with runtime_errors():
        session = onnx_runtime().InferenceSession(
            graph, options, [provider], [_provider_options(provider, memory)], enable_fallback=0
        )
    if provider not in session.get_providers():
        raise EdgeflError(f"{provider} is installed but did not start. Check its driver and libraries.")
    return session


def open_model(model: bytes, threads: int) -> Session:
    """A model file, with ONNX Runtime's own settings. With 0 threads it takes one a core."""
    options = sealed_options()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    with runtime_errors():
        return onnx_runtime().InferenceSession(model, options, providers=[CPU])


class BoundRun:
    """A session tied to arrays that it reads and fills in place, so that a run copies and allocates nothing."""

    def __init__(self, session: Session, inputs: Arrays, outputs: Arrays) -> None:
        self._session, self._inputs, self._outputs = session, inputs, outputs  # the binding holds bare pointers
        self._on_cpu = session.get_providers() == [CPU]
        self._binding = session.io_binding()
        with runtime_errors():
            self._bind_inputs()
            for name, array in outputs.items():
                self._binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

    def _bind_inputs(self) -> None:
        for name, array in self._inputs.items():
            self._binding.bind_input(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

    def __call__(self) -> None:
        if not self._on_cpu:
            self._bind_inputs()  # an accelerator takes its copy when an input is bound
        try:
            self._session.run_with_iobinding(self._binding)
        except Exception:
            with runtime_errors():  # entered only on failure: it costs a twentieth of a small step
                raise
