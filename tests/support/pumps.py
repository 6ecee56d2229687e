"""Made-up pumps whose logs grow as a test says."""

import numpy as np

WINDOW = 16
JOB = {
    "name": "pumps",
    "rounds": "forever",
    "objective": {"kind": "anomaly"},
    "data": {"window": WINDOW, "stride": WINDOW},
}
WAYS = {"usual": (0, 0, 0), "clogged": (0, 6, 0), "rinsing": (-7, 0, 0)}  # what each adds to the sensors


class Pump:
    def __init__(self, path, seed, sensors=("flow", "pressure", "current")):
        self.path, self._random = path, np.random.default_rng(seed)
        path.write_text(",".join(sensors) + "\n")

    def runs(self, way, windows):
        rows = self._random.normal(size=(windows * WINDOW, 3)) + WAYS[way] + (40, 20, 9)
        with self.path.open("a") as file:
            file.write("".join(f"{a:.3f},{b:.3f},{c:.3f}\n" for a, b, c in rows))
