"""From a job's [data] table to the samples that a simulation splits and tests on."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from edgefl.datasets.named import NAMES, load_named
from edgefl.datasets.official import read_official
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import has_test_part, read_parts, read_samples, relabel, reorder_columns
from edgefl_device.data.samples import Samples

if TYPE_CHECKING:
    from edgefl.job.data import DataTable

log = logging.getLogger("edgefl")


def load_source(data: "DataTable", *, parts: bool = False) -> tuple[Samples, Samples | None]:
    """The training samples and any test samples, in one class list. With `parts`, each file or subfolder is a group."""
    train, test = _read_source(data, parts)
    if isinstance(data.test, Path):
        test = read_samples(data.test, data.reader(0, 0), part="test")
    if test is None or data.test is False:
        return train, None
    return train, _matched(test, train)


def _read_source(data: "DataTable", parts: bool) -> tuple[Samples, Samples | None]:
    if not data.source:
        raise EdgeflError(f"The job names no data. Set data.source to a file, a folder or one of {', '.join(NAMES)}.")
    path, settings = Path(data.source), data.reader(0, 0)
    if published := load_named(str(data.source)) if data.source in NAMES else read_official(path):
        if parts:
            raise EdgeflError(f'{data.source} has no file for each device. Choose a split.kind other than "files".')
        return published
    train = read_parts(path, settings) if parts else read_samples(path, settings)
    return train, read_samples(path, settings, part="test") if data.test is None and has_test_part(path) else None


def _matched(test: Samples, train: Samples) -> Samples:
    if train.columns and test.columns:
        test = reorder_columns(test, train.columns)
    if test.shape != train.shape:
        raise EdgeflError(
            f"The test samples have the shape {test.shape}, and the training samples {train.shape}. "
            "Set data.test to data of the same kind."
        )
    test, strangers = relabel(test, train.classes)
    if not len(test):
        raise EdgeflError("The test data shares no class with the training data. Check data.test and data.label.")
    for name, count in strangers.items():
        log.warning("Leaving out %d test samples of the class %r, which the training data lacks.", count, name)
    return test
