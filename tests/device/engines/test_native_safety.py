"""What a device does with lists of layers, caches and processors that it cannot trust."""

import json
import logging
import random
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from edgefl.compiler import compile_model, read_values
from edgefl_broker.errors import EdgeflError
from edgefl_device.engines import OnnxEngine, choice, choose_engine
from edgefl_device.engines.native import graphs, source, store
from edgefl_device.engines.native.layer_list import UncoveredError, read_layers
from edgefl_device.engines.native.plan import passes_of, plan_training
from edgefl_device.engines.runtime import Runtime
from edgefl_device.support.places import cache_folder
from edgefl_kernels.training.cpu import CPUS, runnable_cpus
from edgefl_kernels.training.specialise import specialise
from tests.support.bounds import Guarded
from tests.support.native import assert_native_like_torch, native
from tests.support.training import CLASSES, Net, with_head

SHAPE = (2, 6, 6)


@pytest.fixture(scope="module")
def small():
    torch.manual_seed(0)
    module = with_head(SHAPE, nn.Conv2d(2, 3, 3), nn.MaxPool2d(2), nn.ReLU())
    program = compile_model(module, SHAPE, CLASSES)
    return program, read_values(program, module, 0, 1)


@pytest.fixture(scope="module")
def every_layer():
    def forward(net, x):
        x = net.body(x + net.wide(x.repeat(1, 8, 2, 2)).mean((2, 3), keepdim=True))
        x = torch.cat([x + x * x.mean((2, 3), keepdim=True), x], 1)
        steps = net.lstm(net.pool(x).flatten(2))[0] / net.norm.weight
        return net.gru(net.norm(functional.scaled_dot_product_attention(steps, steps, steps)))[1][0]

    body = [nn.Conv2d(2, 4, 3, padding=2), nn.MaxPool2d(2), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, 1, 1, groups=4)]
    body += [nn.GroupNorm(2, 4), nn.Tanh(), nn.Dropout(0.1), nn.Conv2d(4, 2, 2, 1, 1, 2, groups=2)]
    recurrent = {"lstm": nn.LSTM(4, 3, batch_first=True), "gru": nn.GRU(3, 2, batch_first=True)}
    module = Net(
        forward,
        wide=nn.Conv2d(16, 2, 3, 1, 1),
        body=nn.Sequential(*body),
        pool=nn.MaxPool2d(3, 2, 1),
        norm=nn.LayerNorm(3),
        **recurrent,
    )
    return compile_model(with_head(SHAPE, module), SHAPE, CLASSES)


def mutated(tree, draw):
    """The tree with one of its values changed, mostly to something near."""
    places = []

    def visit(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            if isinstance(node[key], dict | list):
                visit(node[key])

    visit(tree)
    node, key = draw.choice(places)
    other, other_key = draw.choice(places)
    near = [node[key] + 1, node[key] - 1, 2 * node[key], 0, 1, 3] * 3 if type(node[key]) is int else [not node[key]] * 4
    odd = [-1, 1 << 21, 1 << 40, 1.5, float("nan"), None, "", [], {}, json.loads(json.dumps(other[other_key]))]
    node[key] = draw.choice(near + odd)
    return tree


def test_a_changed_list_is_refused_or_stays_within_its_memory(every_layer):
    draw, accepted, guarded = random.Random(0), 0, Guarded()
    for attempt in range(1000):
        tree = json.loads(every_layer.layers)
        part = tree["training"] if attempt % 10 else tree
        for _ in range(draw.choice([1, 1, 2]) * (attempt > 0)):
            mutated(part, draw)
        program = replace(every_layer, layers=json.dumps(tree).encode())
        try:
            plan = plan_training(program, read_layers(program), guarded.target)[1]
        except UncoveredError:
            assert attempt
            continue
        if plan.layout.sample_size < 1 << 16:
            guarded.run(plan, at_end=attempt % 2)
            accepted += 1
    assert 50 < accepted < 600


@pytest.mark.parametrize("text", [b"\xff", b"[]", b"{}", b'{"format":2}', b"[" * 100_000, b" " * (2 << 20)], ids=len)
def test_what_is_no_list_of_layers_goes_to_onnx_runtime(small, text):
    chosen = choose_engine(replace(small[0], layers=text), engine="auto")
    assert isinstance(chosen.engine, OnnxEngine) and "list of layers is not usable" in chosen.reason


def test_layers_that_differ_from_the_graph_are_not_used(small):
    program = replace(small[0], layers=small[0].layers.replace(b'"clamp"', b'"tanh"'))
    assert "differ from the program's graph" in choose_engine(program, engine="auto").reason
    with pytest.raises(EdgeflError, match=r"--engine native cannot run this model, because .* differ"):
        native(program)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.view_as(x)

    @staticmethod
    def backward(_, slope):
        return -slope


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda net, x: net.dense(x).sin(), "calls sin"),
        (lambda net, x: net.dense(x) + net.dense(x).detach(), "calls detach"),
        (lambda net, x: Reversal.apply(net.dense(x)), "changes its gradients"),
        (lambda net, x: functional.linear(x, 2 * net.dense.weight, net.dense.bias), "computes a layer's weights"),
        (lambda net, x: net.dense(x) * net.dense.bias.exp(), "computes with a tensor that is neither a parameter nor"),
    ],
)
def test_a_model_that_is_not_covered_says_why(function, reason, caplog):
    program = compile_model(Net(function, dense=nn.Linear(4, CLASSES)), (4,), CLASSES)
    with caplog.at_level(logging.INFO, "edgefl"):
        Runtime(engine="auto").prepare(program)
    assert f"The model runs on ONNX Runtime, because the model {reason}" in caplog.text


def test_little_memory_or_an_unknown_name_decides_before_anything_compiles(small, monkeypatch):
    monkeypatch.setattr(store, "image_of", None)
    assert "MB of memory" in choose_engine(small[0], engine="auto", memory=200_000_000).reason
    with pytest.raises(EdgeflError, match="one of auto, native, onnx"):
        choose_engine(small[0], engine="fast")


def test_a_board_with_little_free_memory_compiles_nothing_but_runs_what_it_has(small, monkeypatch):
    native(small[0])
    monkeypatch.setattr(store, "available_memory", lambda: 150_000_000)
    assert choose_engine(small[0], engine="auto").reason is None
    new = replace(small[0], layers=small[0].layers + b" ")
    monkeypatch.setattr(store, "_compile", lambda *_: store.REFUSED + b"it was compiled")
    assert "and 150 are free" in choose_engine(new, engine="auto").reason
    with pytest.raises(EdgeflError, match="it was compiled"):
        native(new)


def test_a_damaged_or_misplaced_cache_entry_is_built_again(small, monkeypatch, tmp_path):
    target, built = runnable_cpus()[0], []
    image = store.image_of(small[0], target)
    monkeypatch.setenv("EDGEFL_CACHE", str(tmp_path))
    monkeypatch.setattr(store, "_compile", lambda *_: built.append(1) or image.to_bytes())

    other = replace(target, name="other", model="another")
    store.image_of(small[0], other)
    own, foreign = (store._path(small[0].digest + small[0].layers, each) for each in (target, other))
    assert store.image_of(small[0], target) == store.image_of(small[0], target) == image and len(built) == 2
    whole = own.read_bytes()
    for count, damage in enumerate([b"", whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]), foreign.read_bytes()], 3):
        own.write_bytes(damage)
        assert store.image_of(small[0], target) == image and len(built) == count
        assert own.read_bytes() == whole


def test_code_from_an_edgefl_that_was_upgraded_meanwhile_is_neither_run_nor_kept(small, monkeypatch):
    monkeypatch.setattr(source, "LOADED", "older")
    assert "changed on disk" in choose_engine(small[0], engine="auto").reason
    assert [path.suffix for path in (cache_folder() / "native" / "older").iterdir()] == [".lock"]


def test_a_device_that_compiles_and_trains_loads_neither_numba_nor_llvm(small, tmp_path):
    (program, values), path = small, tmp_path / "case.npz"
    layers = json.dumps(json.loads(program.layers)).encode()  # new to the cache
    np.savez(
        path, program=np.frombuffer(program.data, np.uint8), layers=np.frombuffer(layers, np.uint8), **vars(values)
    )
    script = f"""
import sys, numpy as np
from edgefl_device.engines import choose_engine
from edgefl_device.program import Program, Values
case = np.load({str(path)!r})
engine = choose_engine(Program.from_bytes(case["program"].tobytes(), case["layers"].tobytes()), engine="native").engine
engine.forward(Values(case["weights"], case["buffers"], case["constants"]), np.zeros((1, 2, 6, 6), np.float32))
assert not {{"numba", "llvmlite"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("lanes", [4, 16])
def test_other_processors_tiles_step_like_torch(monkeypatch, lanes):
    """LLVM splits vectors that are too wide for this processor, so any processor's tiles can run on it."""
    target = replace(runnable_cpus()[0], lanes=lanes, registers=32)
    monkeypatch.setattr(choice, "runnable_cpus", lambda: (target,))
    module = with_head(SHAPE, nn.Conv2d(2, 64, 3, 1, 1), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(64, 20, 2))
    assert_native_like_torch(module, SHAPE)


@pytest.mark.parametrize(("name", "fused"), [("neon", r"fmla\s+v\d+\.4s"), ("avx512", r"vfmadd\d+ps\s.*%zmm")])
def test_kernels_use_each_processors_fused_multiply_add(small, name, fused):
    (program, _), target = small, CPUS[name]
    module, machine = specialise(passes_of(program, read_layers(program), target) | graphs.passes(target), target)
    pattern = r"^(?:products\.product|graphs\.run)\.\d+:.*?\.Lfunc_end"
    kernels = re.findall(pattern, machine.emit_assembly(module), re.DOTALL | re.MULTILINE)
    assert kernels[-1].startswith("graphs") and len(kernels) > 1 and all(re.search(fused, each) for each in kernels)


def test_only_a_device_with_a_memory_limit_loads_onnx_runtime_before_it_plans():
    script = """
import sys
import edgefl_device.profile.measure
from edgefl_device.engines.runtime import Runtime
Runtime()
assert "onnxruntime" not in sys.modules
Runtime(memory=100_000_000)
assert "onnxruntime" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
