import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import edgefl
from edgefl_device.data import from_arrays, hold_out
from tests.support.fleets import metrics, small_job
from tests.support.toy import RATE, assert_close, batches, devices_with, keep_away, summary

VALIDATION = "data.validation=0.25"


def parts(toy, device):
    split = hold_out(from_arrays(*(part.numpy() for part in toy.devices[device])), 0.25, 0, "sample")
    return [tuple(tensor[part.rows] for tensor in toy.devices[device]) for part in split]


def reference(toy, trained, weight):
    """FedProto: each device's model, and the prototypes."""
    modules, prototypes = {device: toy.module() for device in toy.devices}, {}
    for round_, devices in enumerate(trained, 1):
        reported = {}
        for device in devices:
            module, (all_x, all_y) = modules[device], parts(toy, device)[0]
            optimizer = torch.optim.SGD(module.parameters(), RATE)
            for x, y in batches(all_x, all_y, device, round_):
                features = module[:-1](x)
                targets = torch.stack([prototypes.get(c.item(), f.detach()) for c, f in zip(y, features, strict=True)])
                optimizer.zero_grad()
                (nn.functional.cross_entropy(module(x), y) + weight * (features - targets).square().mean()).backward()
                optimizer.step()
            for label in all_y.unique().tolist():
                reported.setdefault(label, []).append(module[:-1](all_x[all_y == label]).mean(0).detach())
        prototypes |= {label: torch.stack(means).mean(0) for label, means in reported.items()}
    return modules, torch.stack([prototypes[label] for label in sorted(prototypes)])


def own_scores(run, device, x):
    return onnxruntime.InferenceSession(run / "models" / f"{device}.onnx").run(None, {"x": x.numpy()})[0]


def test_alone_each_device_trains_on_its_own_data(toy):
    run = toy.run("strategy.name=alone", VALIDATION)
    for device, module in reference(toy, ["abc"] * 3, 0)[0].items():
        x, y = parts(toy, device)[1]
        assert_close(own_scores(run, device, x), module(x).detach())
        assert_close(summary(run)["device_accuracy"][device], (module(x).argmax(1) == y).float().mean())


@pytest.mark.parametrize("fraction", [1, 0.34])
def test_fedproto_follows_the_paper_and_predicts_the_nearest_prototype(toy, fraction):
    run = toy.run("strategy.name=fedproto", "strategy.prototype_weight=2", VALIDATION, f"fleet.fraction={fraction}")
    lines = [line for line in metrics(run, "devices.jsonl") if line.get("steps")]
    trained = [[line["device"] for line in lines if line["round"] == r] for r in (1, 2, 3)]
    modules, prototypes = reference(toy, trained, 2)

    assert_close(summary(run)["details"]["prototypes"], prototypes)
    assert summary(run)["accuracy_kind"] == "personal"
    for device, module in modules.items():
        x, y = parts(toy, device)[1]
        distances = torch.cdist(module[:-1](x), prototypes).detach()
        if not any(device in devices for devices in trained):
            assert not (run / "models" / f"{device}.onnx").exists()
            continue
        assert_close(own_scores(run, device, x), -distances.square())
        assert_close(summary(run)["device_accuracy"][device], (distances.argmin(1) == y).float().mean())


@pytest.mark.parametrize(("keys", "length"), [((), 3.5 * 4**0.5), (("strategy.scale=1.5",), 1.5)])
def test_protonorm_spreads_the_prototypes_into_a_scaled_simplex(toy, keys, length):
    targets = np.array(summary(toy.run("strategy.name=protonorm", VALIDATION, *keys))["details"]["prototypes"])
    assert_close(targets @ targets.T / length**2, 1.5 * np.eye(3) - 0.5, 1e-3)


def test_a_class_gets_its_prototype_when_its_device_joins_late(toy, monkeypatch):
    toy.devices = devices_with({"a": [12, 0, 0], "b": [0, 12, 12]})
    keys = ("strategy.name=protonorm", VALIDATION, "data.classes=3", "strategy.scale=1")
    with monkeypatch.context() as patch:
        keep_away(patch, "b")
        run = toy.run(*keys, "rounds=1")
    assert [row is None for row in summary(run)["details"]["prototypes"]] == [False, True, True]
    toy.run(*keys, "rounds=5", out=run)
    assert None not in summary(run)["details"]["prototypes"]
    assert summary(run)["device_accuracy"]["b"] > 0.8


def mixed_job(*overrides):
    hidden = {"small": [16], "deep": [24, 16], "wide": [48, 16]}
    models = {name: {"args": {"hidden": hidden[name]}} for name in hidden}
    models["wide"]["devices"] = ["*3"]
    return small_job("strategy.name=protonorm", *overrides, model=None, models=models)


def test_devices_of_one_job_train_different_architectures(tmp_path):
    job = mixed_job("rounds=8", "training.epochs=2", "training.learning_rate=0.03")
    run = edgefl.simulate(job, out=tmp_path, workers=1, report=False).folder

    given = summary(run)["details"]["architectures"]
    assert set(given.values()) == {"small", "deep", "wide"}
    assert [name for device, name in given.items() if device.endswith("3")] == ["wide"]
    for device, name in given.items():
        shapes = [sorted(tensor.dims) for tensor in onnx.load(run / "models" / f"{device}.onnx").graph.initializer]
        assert [{"small": 16, "deep": 24, "wide": 48}[name], 64] in shapes
    assert min(summary(run)["device_accuracy"].values()) > 0.7


def test_architectures_of_different_feature_widths_are_refused(tmp_path):
    job = small_job("strategy.name=fedproto", model=None, models={"a": {"args": {"hidden": [16]}}, "b": {}})
    with pytest.raises(edgefl.EdgeflError, match=r"one feature width.*'a': 16, 'b': 128"):
        edgefl.simulate(job, out=tmp_path, workers=1, report=False)
