"""python -m benchmarks.objectives DATA [cmapss] [beijing] [skab] [digits]; DATA is the folder with the archives."""

import argparse
from pathlib import Path

from benchmarks.objectives import beijing, cmapss, digits, skab

STUDIES = {"cmapss": cmapss.main, "beijing": beijing.main, "skab": skab.main, "digits": digits.main}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    for name in given.studies or STUDIES:
        STUDIES[name](given.data, range(given.seeds))
