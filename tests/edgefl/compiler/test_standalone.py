"""The ways out of a program: a standalone ONNX model, and a torch state_dict."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from edgefl.compiler import compile_model, read_values, standalone, standalone_layout, state_dict
from tests.support.training import CLASSES, random_samples, with_head

SHAPE, MEAN, DEVIATION = (2, 7), np.array([3.0, -1.0]), np.array([2.0, 0.5])
X = random_samples(9, SHAPE).values
NORMAL = torch.tensor((X - MEAN[:, None]) / DEVIATION[:, None], dtype=torch.float32)


@pytest.fixture(scope="module")
def compiled():
    torch.manual_seed(0)
    module = with_head(SHAPE, nn.Conv1d(2, 2, 3).requires_grad_(False), nn.BatchNorm1d(2), nn.Dropout(), nn.Tanh())
    module(NORMAL)  # moves the running statistics
    program = compile_model(module, SHAPE, CLASSES)
    return module.eval(), program, read_values(program, module, MEAN, DEVIATION)


def scores(model):
    onnx.checker.check_model(model, full_check=True)
    (result,) = onnxruntime.InferenceSession(model).run(None, {"x": X})
    return result


def test_standalone_takes_raw_samples_and_carries_its_metadata(compiled):
    module, program, values = compiled
    model = standalone(program, values, {"classes": '["ä", "b", "c"]'})
    np.testing.assert_allclose(scores(model), module(NORMAL).detach(), atol=1e-5)
    assert onnxruntime.InferenceSession(model).get_modelmeta().custom_metadata_map["classes"] == '["ä", "b", "c"]'


def test_standalone_with_prototypes_scores_by_distance_and_never_picks_a_missing_one(compiled):
    module, program, values = compiled
    features = module[:-1](NORMAL).detach().numpy()
    prototypes = np.stack([features[0] + 9, np.full(program.feature_width, np.nan), features[1] + 9])
    result = scores(standalone(program, values, {}, prototypes=prototypes))
    np.testing.assert_allclose(result[:, ::2], -((features[:, None] - prototypes[::2]) ** 2).sum(2), rtol=1e-5)
    assert 1 not in result.argmax(1)


@pytest.mark.parametrize(("prototypes", "unused"), [(None, 1), (np.ones((CLASSES, 10), np.float32), 3)])
def test_writing_at_the_layout_gives_the_model_of_other_values(compiled, prototypes, unused):
    _, program, values = compiled
    other = replace(values, weights=values.weights + 1, buffers=values.buffers + 1)
    model = bytearray(standalone(program, values, {}, prototypes=prototypes))
    layout, data = standalone_layout(program, bytes(model)), other.weights.tobytes() + other.buffers.tobytes()
    for offset, length in layout:
        if offset:
            model[offset : offset + length] = data[:length]
        data = data[length:]
    assert model == standalone(program, other, {}, prototypes=prototypes)
    assert (layout[:, 0] == 0).sum() == unused  # the counter; with prototypes, the head too


def test_averaged_counter_loads_back_into_torch(compiled):
    module, program, values = compiled
    averaged = replace(values, buffers=np.append(values.buffers[:-1], np.float32(6.7)))
    state = state_dict(program, module, averaged)
    fresh = with_head(SHAPE, nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2), nn.Dropout(), nn.Tanh()).eval()
    fresh.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})
    counter = state["1.num_batches_tracked"]
    assert (counter.dtype, counter.shape, counter) == (np.int64, (), 7)
    assert torch.equal(fresh(NORMAL), module(NORMAL))
