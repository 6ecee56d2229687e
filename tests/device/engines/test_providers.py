import onnxruntime
import pytest

from edgefl.compiler import compile_model, read_values
from edgefl_device.engines import choose_engine
from edgefl_device.engines.onnx import session
from tests.support.training import CLASSES, random_samples, with_head


@pytest.mark.parametrize(("memory", "limit"), [(None, None), (2_000_000_000, "1400000000"), (400_000_000, "100000000")])
def test_a_gpu_may_take_what_is_left_of_the_memory_limit(monkeypatch, memory, limit):
    program = compile_model(module := with_head((4,)), (4,), CLASSES)
    given = []

    class OnGpu(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers, provider_options, **more):
            given.extend(provider_options)
            super().__init__(graph, options, [session.CPU], **more)

        def get_providers(self):
            return ["CUDAExecutionProvider"]

    monkeypatch.setattr(onnxruntime, "InferenceSession", OnGpu)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", session.CPU])
    monkeypatch.setattr(session, "resident_memory", lambda: 600_000_000)
    engine = choose_engine(program, provider="cuda", engine="auto", memory=memory).engine
    engine.forward(read_values(program, module, 0, 1), random_samples(2, (4,)).values)
    assert [options.get("gpu_mem_limit") for options in given] == [limit]
