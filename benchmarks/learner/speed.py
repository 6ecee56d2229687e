"""The default learner against aeon's MiniRocket with 1,008 features, in turns on one core."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.aeon_peer import aeon
from benchmarks.learner.classes import DEALT
from benchmarks.learner.jobs import simulated
from benchmarks.timing import median_seconds, print_table, timer
from edgefl_device.engines.runtime import Runtime
from tests.support.fleets import command
from tests.support.frozen import frozen

_FEATURES = 1008


@contextmanager
def _one_core() -> Iterator[Path]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
    os.sched_setaffinity(0, cores)


def filters(data: Path, seeds: range) -> None:
    """All of the features, from raw samples. The long series are acsf1's first 1,024 steps."""
    with _one_core() as folder, np.load(data / "series/acsf1.npz") as whole:
        np.savez(folder / "long.npz", **{key: own[..., :1024] if key[0] == "x" else own for key, own in whole.items()})
        with subprocess.Popen(aeon("transform"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

            def row(file: Path, split: dict[str, object]) -> list[str]:
                x = np.load(file)["x_test"].astype(np.float32)
                program, values = frozen(x.shape[1:], features=_FEATURES + 20)  # its filters come in twenties
                extractor = Runtime().extractor(program)

                def theirs() -> float:
                    print(file, _FEATURES, file=peer.stdin, flush=True)
                    return float(peer.stdout.readline())  # type: ignore[union-attr]

                timers = [timer(lambda: list(extractor.features(values, [x]))), theirs]
                median_seconds(timers, 1)
                ours, other = (1e6 * seconds / len(x) for seconds in median_seconds(timers, 7))
                right = []
                for seed in seeds:
                    with simulated({"data.source": file, "model.args.features": _FEATURES + 20} | split, seed) as run:
                        right.append([run.accuracy, float(subprocess.check_output(aeon("classify", file, seed)))])
                shown = [f"{ours:.1f}", f"{other:.0f}", f"{other / ours:.1f}×"]
                return [
                    "×".join(map(str, x.shape[1:])),
                    str(program.feature_width),
                    *shown,
                    *(f"{each:.1%}" for each in np.mean(right, axis=0)),
                ]

            header = ["Windows", "Features", "edgefl, µs", "aeon, µs", "Ratio", "edgefl's accuracy", "aeon's"]
            print_table(header, [row(data / "har.npz", {"split.kind": "group"}), row(folder / "long.npz", DEALT)])


def whole(data: Path, seeds: range) -> None:
    """From the start of a process to its end, edgefl's report included. Only edgefl's own caches are ever empty."""
    with _one_core() as folder:
        (job := folder / "job.toml").write_text(f'data.source = "{data.resolve()}/har.npz"\nsplit.kind = "group"')

        def simulate(cache: str | None) -> None:
            with tempfile.TemporaryDirectory() as out:
                caches = dict.fromkeys(("EDGEFL_CACHE", "NUMBA_CACHE_DIR", "MPLCONFIGDIR"), cache or f"{out}/cache")
                run = command("simulate", job, "--out", f"{out}/run")
                subprocess.run(run, env=os.environ | caches, capture_output=True, check=True)

        peer = timer(lambda: subprocess.check_output(aeon("classify", data / "har.npz", 0)))
        timers = [timer(lambda: simulate(str(folder / "cache"))), timer(lambda: simulate(None)), peer]
        median_seconds(timers, 1)
        warm, cold, theirs = median_seconds(timers, len(seeds))
    rows = [
        [name, f"{own:.1f}", f"{theirs:.1f}", f"{theirs / own:.1f}×"] for name, own in (("Warm", warm), ("Empty", cold))
    ]
    print_table(["Caches", "edgefl, s", "aeon, s", "Ratio"], rows)
