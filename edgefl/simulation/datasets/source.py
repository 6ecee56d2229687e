"""From a job's [data] table to the samples that a simulation splits and tests on."""

import difflib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgefl.job.data import DataTable
from edgefl.simulation.datasets.named import NAMES, load_named
from edgefl.simulation.datasets.official import read_official
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code
from edgefl_device.data import ReaderSettings, Samples, from_arrays, relabel, reorder_columns
from edgefl_device.data.checks.plausibility import find_glitches
from edgefl_device.data.checks.repeats import report_shared
from edgefl_device.data.faults import note, noting, quiet_about
from edgefl_device.data.folders import matches
from edgefl_device.data.reader import has_test_part, read_parts, read_samples
from edgefl_device.data.steps.validation import clear_of


def load_source(
    data: DataTable, *, parts: bool = False, objective: str = "classification"
) -> tuple[Samples, Samples | None]:
    """The training samples and any test samples, in one class list. With `parts`, each file or subfolder is a group."""
    reader = data.reader(objective=objective)
    train, test = _read_source(data, reader, parts)
    if data.classes:
        train = _in_classes(train, data.classes, "training", "data.classes")
    if data.test:
        test = read_samples(data.test, reader, part="test")
    if test is None or data.test is False:
        return train, None
    test = reorder_columns(test, train.columns)
    if test.shape != train.shape:
        raise EdgeflError(
            f"The test samples have the shape {test.shape}, and the training samples {train.shape}. "
            "Set data.test to data of the same kind."
        )
    test = _in_classes(test, train.classes, "test", "data.classes" if data.classes else "the training data")
    with noting() as notes:
        if test.files and not data.test_from:
            report_shared(train, test)
            train = _apart_from(test, train)
            for glitch in find_glitches(test).notes if not reader.traits.needs_threshold else ():
                note(Code.IMPOSSIBLE_VALUES, f"{glitch}. It is test data, and is scored as it is.")
        if data.time_left and data.test:
            words = f"{data.test}: the score holds only if each log ends in a failure, as data.time_left assumes."
            note(Code.SUSPECT_TIME, words)
    return train, replace(test, notes=(*test.notes, *notes))


def _apart_from(test: Samples, train: Samples) -> Samples:
    """Windows that were cut with an overlap and then divided would be tested on what was learnt."""
    kept = clear_of(train, test)
    if not (lost := len(train) - len(kept)):
        return train
    words = f"{lost:,} of {len(train):,} training windows share readings with test windows"
    if lost > len(kept) or len(np.unique(train.labels[kept])) < len(np.unique(train.labels)):
        raise EdgeflError(
            f"{words}, so the test would be of what was learnt. Divide the log before cutting it, or set "
            "data.test = false to measure on the newest windows of each class."
        )
    note(Code.SAMPLES_LEFT_OUT, f"{words}, and are left out.", lost, minor=lost < 0.05 * len(train))
    return train.subset(kept)


def _read_source(data: DataTable, reader: ReaderSettings, parts: bool) -> tuple[Samples, Samples | None]:
    if not data.source:
        raise EdgeflError(f"The job names no data. Set data.source to a file, a folder or one of {', '.join(NAMES)}.")
    path = Path(data.source)
    if published := read_official(path) if path.is_absolute() else load_named(_known(data.source)):
        if parts:
            raise EdgeflError(f'{data.source} has no file for each device. Choose a split.kind other than "files".')
        return _as_asked(published[0], data, reader), _as_asked(published[1], data, reader)
    read = read_parts if parts else read_samples
    if not (divided := has_test_part(path)) and (inner := _test_inside(path, data, parts)):
        return _all_parts_but(inner, reader), read_samples(inner, reader) if data.test is None else None
    train = read(path, reader)
    if data.test is not None or not (divided or data.test_from or data.test_files):
        return train, None
    with quiet_about(train.notes):  # the same files are read again
        return train, (read if data.test_from else read_samples)(path, reader, part="test")


def _test_inside(source: Path, data: DataTable, parts: bool) -> Path | None:
    """Test data that lies among the devices' files, as `edgefl split` leaves it. It must not be trained on."""
    test = data.test if data.test and source.resolve() in data.test.resolve().parents else source / "test.npz"
    if not test.exists() or (data.files and not matches(test, source, data.files)):
        return None
    if parts and test.resolve().parent == source.resolve():
        return test
    raise EdgeflError(
        f"{test} lies inside data.source, so the model would train on its test data. "
        'Move it out, or make each other file a device with split.kind = "files".'
    )


def _all_parts_but(test: Path, reader: ReaderSettings) -> Samples:
    samples = read_parts(test.parent, reader)
    groups = [group for group, name in enumerate(samples.group_names) if name in (test.name, test.stem)]
    log.info("%s is test data, not a device.", test)
    return samples.subset(np.flatnonzero(~np.isin(np.asarray(samples.groups), groups)))


def _as_asked(samples: Samples, data: DataTable, reader: ReaderSettings) -> Samples:
    """Published data may be flattened, or unflattened, but its axes are never swapped."""
    if not reader.traits.has_classes:
        names = np.array(samples.classes)[samples.labels]
        if reader.traits.has_targets:
            raise EdgeflError(f"{data.source} has classes, and no numbers for a {reader.objective} to predict.")
        samples = from_arrays(samples.values, names if data.normal else None, settings=reader)
    shape = data.shape or samples.shape
    have, want = ([size for size in sizes if size > 1] for sizes in (samples.shape, shape))
    if have not in (want, [math.prod(want)]) and want != [math.prod(have)]:
        raise EdgeflError(f"data.shape is {list(shape)}, but {data.source} has {list(samples.shape)}. Leave it out.")
    return replace(samples, values=samples.values.reshape(-1, *shape))


def _known(name: str) -> str:
    if name in NAMES:
        return name
    nearest = difflib.get_close_matches(name.lower(), NAMES, n=1)
    hint = f'Did you mean "{nearest[0]}"?' if nearest else f"The data sets are {', '.join(NAMES)}."
    raise EdgeflError(f"data.source: {name!r} is no data set, and no file or folder beside the job. {hint}")


def _in_classes(samples: Samples, classes: Sequence[str], part: str, origin: str) -> Samples:
    kept, others = relabel(samples, classes)
    if not len(kept):
        raise EdgeflError(f"None of the {part} data's classes is in {origin}. Check data.label and the files.")
    for name, count in others.items():
        log.warning("Left out %d %s samples of the class %r, which is not in %s.", count, part, name, origin)
    return kept
