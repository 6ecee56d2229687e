"""A private step of `lenet` beside Opacus's, on one thread, and ε beside Opacus's accountants.

A step is the clipped sum of a batch's gradients, the noise, and the update. Opacus gets the fastest of its modes.
"""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.timing import median_seconds, print_table, timer
from edgefl.compiler import compile_model, read_values
from edgefl.compiler.models import build_model
from edgefl.privacy.accounting import epsilon_of, noise_for
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data import from_arrays
from edgefl_device.engines.runtime import Runtime
from edgefl_device.privacy import noise, renyi

_OPACUS = ("opacus==1.6.0", "opt_einsum==3.4.0")
_SHAPE, _MODES, _REPEATS = (1, 28, 28), ("hooks", "ew", "functorch", "ghost"), 11


def find_opacus() -> None:
    """In a folder of its own, where it is installed on first use. It shares this environment's torch."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgefl", _OPACUS[0].replace("==", "-"))
    if not (home / "opacus").exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", home, *_OPACUS]
        subprocess.run(install, stdout=sys.stderr, check=True)
    sys.path.append(str(home))


def lenet() -> nn.Module:
    return build_model("lenet", _SHAPE, 10, {}, seed=0)


def opacus_step(mode: str, x: torch.Tensor, y: torch.Tensor, deviation: float) -> Callable[[], torch.Tensor]:
    """The step gives its mean gradient. Its rate is 0, so that every step is the same work."""
    from opacus import PrivacyEngine

    module, loss = lenet(), nn.CrossEntropyLoss()
    module, optimizer, *rest = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), lr=0.0),
        criterion=loss,
        data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=len(x)),
        noise_multiplier=deviation,
        max_grad_norm=1.0,
        poisson_sampling=False,
        grad_sample_mode=mode,
    )
    loss = rest[0] if mode == "ghost" else loss

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss(module(x), y).backward()
        optimizer.step()
        return torch.cat([weight.grad.ravel() for weight in module.parameters()])

    return step


def step_rows() -> Iterator[list[str]]:
    module, runtime = lenet(), Runtime()
    program = compile_model(module, _SHAPE, 10)
    runtime.prepare(program)
    values, engine = read_values(program, module, 0, 1), runtime.engine(program)
    for batch in (75, 256, 1024):
        x, y = torch.randn(batch, *_SHAPE), torch.arange(batch) % 10
        data, positions = from_arrays(x.numpy(), y.numpy()), np.arange(batch)

        def step(deviation: float = 1.0) -> np.ndarray:
            total = engine.clipped_sum(values, data, positions, TrainingConfig(), 1.0)  # noqa: B023
            return noise.sgd_change(noise.with_noise(total, deviation) / len(positions), values.weights, 1, 0)  # noqa: B023

        apart = np.abs(-step(0.0) - opacus_step("hooks", x, y, 0.0)().numpy()).max()
        steps = [step, *(opacus_step(mode, x, y, 1.0) for mode in _MODES)]
        for warm_up in steps:
            warm_up()
        ours, *theirs = median_seconds([timer(one, time.process_time) for one in steps], _REPEATS)
        best, mode = min(zip(theirs, _MODES, strict=True))
        times = f"{ours * 1000:.1f}", f"{best * 1000:.1f} ({mode})", f"{best / ours:.1f}×"
        yield [str(batch), type(engine).__name__, *times, f"{apart:.0e}"]


def epsilon_rows() -> Iterator[list[str]]:
    from opacus.accountants import PRVAccountant, RDPAccountant

    for budget, rate, steps in ((3, 0.05, 100), (1, 0.01, 2000), (8, 0.1, 100), (0.5, 0.3, 30)):
        multiplier = noise_for(budget, 1e-5, rate, steps)
        found = [epsilon_of(multiplier, 1e-5, rate, steps), renyi.epsilon_of([(rate, multiplier, steps)], 1e-5)]
        for accountant in (RDPAccountant(), PRVAccountant()):
            accountant.history = [(multiplier, rate, steps)]
            found.append(accountant.get_epsilon(1e-5))
        yield [str(rate), str(steps), str(multiplier), *(f"{epsilon:.3f}" for epsilon in found)]


if __name__ == "__main__":
    find_opacus()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print_table(["Batch", "Engine", "edgefl, ms", "Opacus, ms", "Faster", "Gradients differ by"], step_rows())
    print_table(["Rate", "Steps", "Noise", "Stated ε", "A device's", "Opacus's Rényi", "Opacus's PRV"], epsilon_rows())
