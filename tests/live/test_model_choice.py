"""Which of a job's models a real device gets. The sizes are huge, as a thread's limit counts the whole process."""

import numpy as np
import onnx
import pytest

import edgefl
from tests.support.brokers import Mosquitto
from tests.support.fleets import in_thread, run_command

WIDTHS = {"small": 11, "medium": 13, "large": 17}


@pytest.fixture
def fleet(tmp_path):
    """Starts a coordinator for models with the given keys, and gives the options with which a device joins it."""
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(0).normal(size=(40, 3)), y=np.arange(40) % 2)
    runs = []

    def serve(devices, **keys):
        models = {name: {"args": {"hidden": [WIDTHS[name], 4]}} | own for name, own in keys.items()}
        table = {"min_devices": devices, "min_updates": devices}
        job = {"rounds": 1, "models": models, "strategy": {"name": "fedproto"}, "fleet": table}
        runs.append(in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url))
        return lambda id: {
            "job": "job",
            "broker": broker.url,
            "data": tmp_path / "data.npz",
            "id": id,
            "state": tmp_path / id,
            "patience": 100,
        }

    with Mosquitto(tmp_path) as broker:
        yield serve
        runs[0].result(60)


def model_in(file):
    sizes = {size for tensor in onnx.load(file).graph.initializer for size in tensor.dims}
    [name] = [name for name, width in WIDTHS.items() if width in sizes]
    return name


def models_given(options, **devices):
    joined = {device: in_thread(edgefl.join, **options(device), **own) for device, own in devices.items()}
    return {device: model_in(each.result(100)) for device, each in joined.items()}


def test_a_device_gets_the_largest_min_memory_that_it_has(fleet):
    options = fleet(5, medium={"min_memory": "9000GB"}, large={"min_memory": "9500GB"}, small={"min_memory": "1MB"})
    limits = {"a": "9600GB", "b": "9500GB", "c": "9499GB", "d": "8999GB", "own-ram": None}
    given = models_given(options, **{device: {"memory": limit} for device, limit in limits.items()})
    assert given == {"a": "large", "b": "large", "c": "medium", "d": "small", "own-ram": "small"}


def test_join_model_comes_before_the_jobs_patterns_and_those_before_memory(fleet, tmp_path):
    options = fleet(4, small={}, medium={"devices": ["pi-*"]}, large={"min_memory": "1MB"})
    flags = [part for key, value in options("pi-flag").items() for part in (f"--{key}", value)]
    flagged = in_thread(run_command, "join", *flags, "--model", "small")
    given = models_given(options, **{"pi-1": {}, "other": {}, "asks": {"model": "medium"}})
    assert given == {"pi-1": "medium", "other": "large", "asks": "medium"}
    assert flagged.result(60).returncode == 0
    assert model_in(tmp_path / "pi-flag/model.onnx") == "small"


def test_a_device_that_no_model_suits_is_told_why_and_the_run_goes_on(fleet):
    options = fleet(2, small={"min_memory": "9000GB"}, large={"min_memory": "9500GB"})
    tiny = in_thread(edgefl.join, **options("tiny"), memory="8999GB")
    misspelt = in_thread(edgefl.join, **options("misspelt"), model="lage")
    with pytest.raises(edgefl.EdgeflError, match="less than any model's min_memory"):
        tiny.result(100)
    with pytest.raises(edgefl.EdgeflError, match=r"no model 'lage'.*large"):
        misspelt.result(100)
    assert models_given(options, a={"memory": "9000GB"}, b={"model": "large"}) == {"a": "small", "b": "large"}
