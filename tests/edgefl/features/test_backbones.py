import json

import numpy as np
import pytest
import safetensors.torch
import torch

import edgefl
from edgefl.compiler.models.backbones import _timm
from tests.support.frozen import forward, scores, state_of

RANDOM = np.random.default_rng(0)
LABELS = np.arange(40) % 2
PHOTOS = np.uint8(RANDOM.uniform(0, 100, (40, 3, 32, 32)) + 100 * (np.arange(3) == LABELS[:, None])[..., None, None])


@pytest.fixture
def job(tmp_path):
    np.savez(tmp_path / "photos.npz", x=PHOTOS, y=LABELS)
    return {"data": {"source": str(tmp_path / "photos.npz")}, "split": {"devices": 2}}


def test_a_backbone_from_a_folder_sees_photos_as_in_its_own_training(job, tmp_path):
    backbone = _timm().create_model("test_resnet").eval()
    config, folder = backbone.pretrained_cfg, tmp_path / "backbone"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"architecture": "test_resnet", "pretrained_cfg": config}))
    safetensors.torch.save_model(backbone, folder / "model.safetensors")
    run = edgefl.simulate(job | {"model": {"source": f"timm:{folder}"}}, out=tmp_path / "run", workers=1, report=False)

    x = (torch.tensor(PHOTOS[:4]) / 255 - torch.tensor(config["mean"])[:, None, None]) / torch.tensor(config["std"])[
        :, None, None
    ]
    expected = backbone.forward_head(
        backbone.forward_features(torch.nn.functional.interpolate(x, 160, mode="bilinear")), pre_logits=True
    )
    model = state_of(run.folder).model
    np.testing.assert_allclose(forward(model.program, model.values, PHOTOS[:4]), expected.detach(), atol=1e-4)
    np.testing.assert_array_equal(scores(run.folder / "model.onnx", PHOTOS).argmax(axis=1), LABELS)


def test_without_a_network_colour_photos_are_told_of_choices_that_work(job, tmp_path, monkeypatch):
    def unreachable(name, **options):
        raise OSError("no route to the hub")

    monkeypatch.setattr(_timm(), "create_model", unreachable)
    with pytest.raises(edgefl.EdgeflError, match=r"mobilenetv3.*no route.*timm:./backbone.*features = 1600"):
        edgefl.simulate(job, out=tmp_path / "refused", workers=1, report=False)
    filtered = job | {"model": {"args": {"features": 200}}}
    assert edgefl.simulate(filtered, out=tmp_path / "run", workers=1, report=False).accuracy == 1
