"""MobileNetV3's last stage on pictures of 224 pixels, against tuned PyTorch: `python -m benchmarks.fine_tuning`.

Both run the frozen layers once for each sample and keep the result, on one thread. It downloads the pretrained model.
"""

import copy
import itertools
import re
import sys
import time
from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks.fleets import bench
from benchmarks.learner.costs import WITH_COSTS
from benchmarks.timing import median_seconds, print_table, timer
from edgefl.compiler import compile_model, read_values, standalone
from edgefl.compiler.models import build_model
from edgefl.compiler.models.backbones import Backbone
from edgefl.job import load_job
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data import from_arrays
from edgefl_device.engines.model_file import ModelFile
from edgefl_device.engines.runtime import Runtime

NAME, SHAPE, SAMPLES, CLASSES = "mobilenetv3_small_100.lamb_in1k", (3, 224, 224), 150, 5
TRAINED = ["backbone.blocks.4", "backbone.blocks.5", "backbone.conv_head", "head"]
CONFIG = TrainingConfig(batch_size=16, epochs=5, learning_rate=0.003, momentum=0.9)


def by_torch(model: nn.Module, x: np.ndarray, y: np.ndarray, fused: bool, layout: torch.memory_format) -> list[float]:
    """The seconds of the frozen layers, and of the epochs."""
    model, start = copy.deepcopy(model).to(memory_format=layout), time.perf_counter()
    own, labels = model.backbone, torch.from_numpy(y)
    before = nn.Sequential(own.conv_stem, own.bn1, own.blocks[:4]).eval()
    with torch.no_grad():
        pieces = ((some / 255 - model.mean) / model.deviation for some in torch.from_numpy(x).split(4))
        kept = torch.cat([before(some.contiguous(memory_format=layout)) for some in pieces])
    middle, trained = time.perf_counter(), [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.SGD(trained, CONFIG.learning_rate, CONFIG.momentum, fused=fused)
    for _ in range(CONFIG.epochs):
        for some in torch.randperm(len(y)).split(CONFIG.batch_size):
            optimizer.zero_grad()
            scores = model.head(own.forward_head(own.blocks[4:](kept[some].contiguous(memory_format=layout))))
            nn.functional.cross_entropy(scores, labels[some]).backward()
            optimizer.step()
    return [middle - start, time.perf_counter() - middle]


def device_peak(x: np.ndarray, y: np.ndarray) -> str:
    training = {"batch_size": CONFIG.batch_size, "epochs": CONFIG.epochs, "learning_rate": CONFIG.learning_rate}
    keys = {"rounds": 2, "model": {"source": f"timm:{NAME}", "train": TRAINED}, "training": training}
    job = load_job(keys | {"strategy": {"name": "fedavg"}, "fleet": {"min_devices": 1}})
    with bench() as site:
        np.savez(site.folder / "own.npz", x=x, y=y)
        own = ["--id", "one", "--data", str(site.folder / "own.npz"), "--state", str(site.folder / "state")]
        device = site.start(
            [sys.executable, "-c", WITH_COSTS, "join", "--broker", site.broker.url, "--job", job.name, *own]
        )
        site.finish(site.serve(job))
        device.wait()
        log = (site.folder / "log").read_text()
    assert "runs on the native engine" in log and "ONNX Runtime, because" not in log, log
    return f"{int(re.findall(r'peak ([0-9]+)', log)[0]) / 1e6:.0f} MB"


def main() -> None:
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    x, y = random.integers(0, 256, (SAMPLES, *SHAPE), np.uint8), np.arange(SAMPLES) % CLASSES
    module = build_model(partial(Backbone, name=NAME, pixels=True), SHAPE, CLASSES, {}, seed=0, train=TRAINED)
    program, samples, runtime = compile_model(module, SHAPE, CLASSES), from_arrays(x, y), Runtime(engine="native")
    values, engine, keys = read_values(program, module, 0, 255), runtime.engine(program), itertools.count()

    def natively() -> list[float]:
        start = time.perf_counter()
        kept = runtime.encoded(program, values, samples, next(keys))
        middle = time.perf_counter()
        engine.train(values, kept, CONFIG)
        return [middle - start, time.perf_counter() - middle]

    settings = itertools.product((False, True), (torch.contiguous_format, torch.channels_last))
    best = min(settings, key=lambda each: sum(by_torch(module, x[:32], y[:32], *each)))
    ours, theirs = np.median([(natively(), by_torch(module, x, y, *best)) for _ in range(3)], axis=0)
    each = zip(
        ("Frozen layers", f"{CONFIG.epochs} epochs", "Both"), (*ours, ours.sum()), (*theirs, theirs.sum()), strict=True
    )
    print_table(
        [f"{SAMPLES} pictures", "Native, s", "PyTorch, s", "Ratio"],
        ([name, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}×"] for name, a, b in each),
    )

    file, tester = ModelFile(standalone(program, values, {}), compiles=True), Runtime()
    testing = [timer(lambda: list(tester.outputs(program, values, samples, ""))), timer(lambda: file.scores(samples))]
    seconds = [f"{each:.2f} s" for each in median_seconds(testing, 5)]
    print_table(["The coordinator's test", "`predict`", "A device's peak"], [[*seconds, device_peak(x, y)]])


if __name__ == "__main__":
    main()
