"""How long a training step takes, and which layers take it."""

import json
import math
import re
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines import Engine, OnnxEngine
from edgefl_device.engines.batches import sample_inputs
from edgefl_device.engines.onnx.session import onnx_runtime, runtime_errors, session_options
from edgefl_device.profile.figures import Layer
from edgefl_device.profile.script import Outline
from edgefl_device.program import Values

_SECONDS = 0.15  # for each figure
_WARM_UP, _LEAST_STEPS = 2, 2
_MOST_PROFILED_RUNS = 20
_EPOCH_SAMPLES = 2048

_NODE_NAME = re.compile(r"(?:fused )?(.+?):\d")  # the compiler's "<layer>:<number>", to which fusions add words
_NO_LAYER = "(other)"  # normalisation, the loss, and code in the model's own forward


def step_seconds(
    engine: Engine, values: Values, outline: Outline, config: TrainingConfig, micro_batch: int | None
) -> float:
    """The mean time of a full batch, with its preparation and the optimiser."""
    data = outline.made_up(config.batch_size * -(-_EPOCH_SAMPLES // config.batch_size), distinct=64)

    def seconds(steps: int) -> float:
        start, gentle = time.perf_counter(), replace(config, epochs=1 << 20, max_steps=steps, learning_rate=1e-5)
        engine.train(values, data, gentle, micro_batch=micro_batch)
        return (time.perf_counter() - start) / steps

    seconds(1)
    steps, each = _LEAST_STEPS, seconds(_LEAST_STEPS)
    while steps * each < _SECONDS / 2:
        each = seconds(steps := math.ceil(_SECONDS / each))
    return each


def layer_shares(engine: OnnxEngine, values: Values, *, batch: int, threads: int, provider: str) -> list[Layer]:
    """Each layer's share of the training graph's time, by ONNX Runtime's profiler; the slowest first."""
    program, graph = engine.program, engine.training_graph
    random = np.random.default_rng(0)
    inputs = {name: random.random((batch, *shape), np.float32) for name, shape in sample_inputs(program).items()}
    inputs |= program.inputs(values) | {"scale": np.ones(1, np.float32)}
    with tempfile.TemporaryDirectory(prefix="edgefl-") as folder, runtime_errors():
        options = session_options(threads)
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        session = onnx_runtime().InferenceSession(graph, options, [provider], enable_fallback=0)
        end = time.perf_counter() + _SECONDS
        for run in range(_MOST_PROFILED_RUNS):
            session.run(None, inputs)
            if run >= _WARM_UP and time.perf_counter() > end:
                break
        events = json.loads(Path(session.end_profiling()).read_bytes())

    quickest: dict[str, int] = {}  # of each node's runs, the one that was disturbed least
    for event in events:
        if event["name"].endswith("_kernel_time"):
            quickest[event["name"]] = min(event["dur"], quickest.get(event["name"], event["dur"]))
    spent: Counter[str] = Counter()
    for node, microseconds in quickest.items():
        found = _NODE_NAME.match(node)
        spent[found[1] if found else _NO_LAYER] += microseconds
    return [{"name": name, "share": own / spent.total()} for name, own in spent.most_common() if own]
