"""The command line of a benchmark that has several studies of a folder of data sets."""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path


def run_studies(description: str, studies: Mapping[str, Callable[[Path, range], None]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", help=", ".join(studies))
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    for name in given.studies or studies:
        studies[name](given.data.absolute(), range(given.seeds))
