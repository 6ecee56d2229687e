"""Accuracy and weight divergence against label EMD, after Zhao et al., 2018."""

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from benchmarks.studies.runner import POOLED, Keys, Run, Runner, percent
from benchmarks.timing import print_table
from edgefl_kernels import weight_divergence

EMDS = (0.0, 0.36, 0.72, 1.08, 1.44, 1.62, 1.8)
LAYERS = ("dense1.weight", "head.weight")
JOB: Keys = {
    "rounds": 10,
    "model.source": "mlp",
    "data.source": "fashion-mnist",
    "split.kind": "emd",
    "split.devices": 10,
    "training.batch_size": 100,
    "training.learning_rate": 0.05,
    "fleet.codec": "float32",
}


def report(runner: Runner) -> None:
    central = runner.repeated({**JOB, **POOLED, "training.batch_size": 10 * JOB["training.batch_size"]})
    rows = [["pooled", percent(run.test for run in central), "0", "0"]]
    for emd in EMDS:
        runs = runner.repeated({**JOB, "split.emd": emd})
        divergence = np.mean([_divergence(*pair) for pair in zip(runs, central, strict=True)], axis=0)
        rows.append([f"{emd:.2f}", percent(run.test for run in runs), *(f"{layer:.3f}" for layer in divergence)])
    print_table(["EMD", "Test accuracy", "Divergence, hidden layer", "Divergence, last layer"], rows)


def _divergence(federated: Run, central: Run) -> NDArray[np.float64]:
    ours, theirs = (safetensors.numpy.load_file(run.folder / "weights.safetensors") for run in (federated, central))
    flat = [np.concatenate([tensors[layer].ravel() for layer in LAYERS]) for tensors in (ours, theirs)]
    return weight_divergence(flat[0], flat[1], [ours[layer].size for layer in LAYERS])
