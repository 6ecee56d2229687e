"""python -m benchmarks.learner DATA [STUDY...]; DATA is the folder with the data sets."""

import argparse
from pathlib import Path

from benchmarks.learner import anomalies, classes, costs, numbers

_STUDIES = classes.signals, classes.sound, classes.fashion, classes.cifar, numbers.cmapss, numbers.beijing
STUDIES = {study.__name__: study for study in (*_STUDIES, anomalies.skab, anomalies.gross, costs.costs)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    for name in given.studies or STUDIES:
        STUDIES[name](given.data.absolute(), range(given.seeds))
