"""A whole simulated run against a plain PyTorch FedAvg loop: 40 devices, `lenet`, Fashion-MNIST, every core.

Each side is a fresh process, timed from its start to its end: imports, data, compiling, training, a test after each
round, and for edgefl checkpoints and the report too.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.fleets import lenet_job
from benchmarks.timing import print_table
from edgefl.job import load_job
from tests.support.fleets import command, metrics, write_job

ROUNDS, EPOCHS = 10, 1
JOB = load_job(lenet_job(rounds=ROUNDS, split={"kind": "iid", "devices": 40}), [f"training.epochs={EPOCHS}"])


def torch_fedavg() -> None:
    """Tensors are normalised once and sliced, with no DataLoader, and torch gets its fastest SGD and layout."""
    import torch

    from edgefl.compiler.models import build_model
    from edgefl.simulation.datasets import load_source

    train, test = load_source(JOB.data)
    assert test is not None
    x, x_test = (torch.from_numpy(part.batch(slice(None))) for part in (train, test))
    mean, deviation = x.mean(), x.std()
    x, x_test, y = (x - mean) / deviation, (x_test - mean) / deviation, torch.from_numpy(train.labels)
    model, config = build_model("lenet", train.shape, 10, {}, seed=0), JOB.config()
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    shards = torch.randperm(len(x)).chunk(JOB.split.devices)
    began = time.perf_counter()
    for _ in range(ROUNDS):
        start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        total = {name: torch.zeros_like(tensor) for name, tensor in start.items()}
        for shard in shards:
            model.load_state_dict(start)
            optimizer = torch.optim.SGD(model.parameters(), config.learning_rate, config.momentum, fused=True)
            for _ in range(EPOCHS):
                for batch in shard[torch.randperm(len(shard))].split(config.batch_size):
                    optimizer.zero_grad()
                    torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                    optimizer.step()
            for name, tensor in model.state_dict().items():
                total[name] += tensor * (len(shard) / len(x))
        model.load_state_dict(total)
        with torch.inference_mode():
            predicted = torch.cat([model(batch).argmax(1) for batch in x_test.split(500)])
    print(f"Accuracy {(predicted.numpy() == test.labels).mean():.1%} {time.perf_counter() - began}")


def run(side: str) -> tuple[float, float, float]:
    """The seconds of the whole process and of its rounds alone, and the accuracy in percent."""
    with tempfile.TemporaryDirectory() as folder:
        ours = command("simulate", write_job(JOB, Path(folder, "job.toml")), "--out", Path(folder, "run"))
        arguments = ours if side == "edgefl" else [sys.executable, "-m", "benchmarks.simulation", "torch"]
        began = time.perf_counter()
        said = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.split()
        whole = time.perf_counter() - began
        rounds = sum(line["seconds"] for line in metrics(Path(folder, "run"))) if side == "edgefl" else float(said[2])
    return whole, rounds, float(said[1].rstrip("%"))


def main() -> None:
    ours, theirs = np.median([[run("edgefl"), run("torch")] for _ in range(3)], axis=0)
    rows = [
        [part, f"{ours[index]:.1f} s", f"{theirs[index]:.1f} s", f"{theirs[index] / ours[index]:.2f}×"]
        for index, part in enumerate(("The whole process", "Its rounds alone"))
    ]
    header = [f"{ROUNDS} rounds of {EPOCHS} epoch, {os.cpu_count()} cores", "edgefl", "PyTorch loop", "Ratio"]
    print_table(header, [*rows, ["Accuracy", f"{ours[2]:.1f}%", f"{theirs[2]:.1f}%", ""]])


if __name__ == "__main__":
    torch_fedavg() if sys.argv[1:] == ["torch"] else main()
