"""The peer's features alone: for each line "FILE FEATURES" on its input, the seconds that FILE's test samples take."""

import sys
import time
from functools import cache

import numpy as np
from aeon.transformations.collection.convolution_based import MiniRocket


@cache
def fitted(file: str, features: int) -> tuple[MiniRocket, np.ndarray]:
    with np.load(file) as data:
        model = MiniRocket(n_kernels=features, n_jobs=1, random_state=0).fit(data["x_train"].astype(np.float32))
        return model, data["x_test"].astype(np.float32)


for line in sys.stdin:
    model, x = fitted(line.split()[0], int(line.split()[1]))
    start = time.perf_counter()
    model.transform(x)
    print(time.perf_counter() - start, flush=True)
