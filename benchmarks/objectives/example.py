"""An example's job file, beside its unpacked archive."""

import shutil
import statistics
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import edgefl

POOLED = "split.kind=iid", "split.devices=1", "fleet.min_devices=1", "fleet.codec=float32"

_EXAMPLES = Path(__file__).parents[2] / "examples"


@dataclass(frozen=True)
class Example:
    job: Path

    def run(self, seed: int, *overrides: str) -> edgefl.Result:
        out, keys = tempfile.mkdtemp(dir=self.job.parent), [f"seed={seed}", "fleet.evaluate_every=10000", *overrides]
        return edgefl.simulate(self.job, out=out, overrides=keys, workers=1, report=False)


@contextmanager
def unpacked(archive: Path, job: str) -> Iterator[Example]:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
        yield Example(Path(shutil.copy(_EXAMPLES / job, folder)))


def spread(figures: Iterable[float], digits: int = 1) -> str:
    """The mean and, over several seeds, the standard deviation."""
    figures = list(figures)
    deviation = f" ± {statistics.stdev(figures):.{digits}f}" if len(figures) > 1 else ""
    return f"{statistics.mean(figures):.{digits}f}{deviation}"
