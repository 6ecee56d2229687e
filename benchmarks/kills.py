"""Fifty seeded SIGKILLs of coordinator, broker and devices, over five runs that need every device in every round.

Each kill comes a random time after the run last made progress, so that it falls anywhere in a round. The victim is
started again with the same command. The result must equal a simulation's.
"""

import random
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import edgefl
from benchmarks.fleets import Process, bench
from benchmarks.timing import print_table
from tests.support.fleets import STRATEGIES, deployed, metrics, small_job

KILLS, ROUNDS = 10, 60


def scores(model: Path, x: np.ndarray) -> np.ndarray:
    session = onnxruntime.InferenceSession(model)
    return np.asarray(session.run(None, {session.get_inputs()[0].name: x})[0])


def row(seed: int, strategy: str) -> list[str]:
    chance, kills = random.Random(seed), Counter[str]()
    settings = ("split.devices=3", "fleet.min_devices=3", "fleet.min_updates=3", "fleet.codec_down=int8")
    calm = small_job(
        *STRATEGIES[strategy], *settings, f"rounds={ROUNDS}", "training.epochs=10", "training.learning_rate=0.01"
    )
    with bench() as live:
        job, files = deployed(calm, live.folder / "data")
        starts: dict[str, Callable[[], Process]] = {name: partial(live.join, job, name, files[name]) for name in files}
        starts["coordinator"] = partial(live.serve, job)
        running = {name: start() for name, start in starts.items()}
        log = live.run / "metrics.jsonl"
        for _ in range(KILLS):
            seen = log.stat().st_size if log.exists() else 0
            while not log.exists() or log.stat().st_size <= seen:
                if running["coordinator"].poll() is not None:
                    raise RuntimeError(
                        f"the run ended after {kills.total()} kills: {live.finish(running['coordinator'])}"
                    )
                time.sleep(0.002)
            time.sleep(chance.uniform(0, 0.08))
            kind = chance.choice(["coordinator", "broker", "device"])
            kills[kind] += 1
            if kind == "broker":
                live.broker.kill()
                time.sleep(chance.uniform(0, 1))
                live.broker.start()
            else:
                victim = chance.choice(sorted(files)) if kind == "device" else kind
                running[victim].kill()
                running[victim].wait()
                running[victim] = starts[victim]()
        summary = live.finish(running["coordinator"])

        reference = edgefl.simulate(calm, out=live.folder / "calm", workers=1, report=False)
        once = [line["round"] for line in metrics(live.run)] == list(range(1, reference.rounds + 1))
        x = np.load(live.folder / "data/test.npz")["x"].astype(np.float32)
        pairs = [
            (
                live.folder / "state" / path.stem / "model.onnx"
                if path.stem in files
                else live.run / path.relative_to(reference.folder),
                path,
            )
            for path in reference.folder.rglob("*.onnx")
        ]
        difference = max(np.abs(scores(ours, x) - scores(theirs, x)).max() for ours, theirs in pairs)
    counts = ", ".join(str(kills[kind]) for kind in ("coordinator", "broker", "device"))
    return [strategy, counts, f"{summary['rounds']}, {'each once' if once else 'NOT each once'}", f"{difference:.2g}"]


if __name__ == "__main__":
    strategies = ("fedadam", "scaffold", "fedconcat", "protonorm", "ifca")
    header = ["Strategy", "Kills of coordinator, broker, devices", "Rounds recorded", "Largest change in a score"]
    print_table(header, (row(seed, strategy) for seed, strategy in enumerate(strategies)))
