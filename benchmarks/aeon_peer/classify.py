"""A whole process of the peer: fit on all of FILE's training samples, and print the test accuracy."""

import sys

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier

with np.load(sys.argv[1]) as data:
    model = MiniRocketClassifier(n_kernels=1008, n_jobs=1, random_state=int(sys.argv[2]))
    model.fit(data["x_train"].astype(np.float32), data["y_train"])
    print(model.score(data["x_test"].astype(np.float32), data["y_test"]))
