"""Run a study and print its tables. Finished runs are kept until the code changes, so the command resumes."""

import argparse
import importlib
from pathlib import Path

from benchmarks.studies.runner import Runner

STUDIES = sorted(path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef report(" in path.read_text("utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.studies", description=__doc__)
    parser.add_argument("names", nargs="+", choices=STUDIES, metavar="NAME", help=", ".join(STUDIES))
    parser.add_argument("--seeds", type=int, default=1, help="run seeds 0 to SEEDS - 1")
    parser.add_argument("--out", type=Path, default=Path("runs/studies"), help="where the runs are kept")
    parser.add_argument("--workers", type=int, help="worker processes; by default one a core")
    arguments = parser.parse_args()
    for name in arguments.names:
        runner = Runner(arguments.out, arguments.seeds, arguments.workers)
        importlib.import_module(f"benchmarks.studies.{name}").report(runner)


if __name__ == "__main__":
    main()
