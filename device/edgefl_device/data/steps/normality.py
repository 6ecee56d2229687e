"""Which labels mean that all is well."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.checks.repeats import touching
from edgefl_device.data.classes import UNLABELLED, class_key
from edgefl_device.data.logs import Log
from edgefl_device.data.names import listed
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings

IMPLIED = "(in no interval)"  # the label of a detector's rows that data.labels passes over
_NORMAL = {"0", "false", "no", "normal", "nominal", "ok", "good", "healthy"}
_ANOMALOUS = {"1", "true", "yes", "anomaly", "anomalous", "abnormal", "fault", "faulty", "failure"}


def anomaly_flags(
    codes: NDArray[Any], names: Sequence[str], settings: ReaderSettings, where: Path | str
) -> NDArray[np.int8]:
    """1 for an anomaly, 0 for a normal row, and −1 for one without a label."""
    normal, keys = _normal_keys(settings), list(map(class_key, names))
    if not settings.normal and normal.isdisjoint(keys) and not _ANOMALOUS.issuperset(keys):
        raise EdgeflError(
            f"{where} has the labels {listed(names)}. Name those that are no anomaly in data.normal, "
            "or name another column in data.label."
        )
    flags: NDArray[np.int8] = np.array([*(key not in normal for key in keys), UNLABELLED], dtype=np.int8)[codes]
    return flags


def labelled_faults(samples: Samples) -> NDArray[np.bool_]:
    """A detector's samples that hold any row with the label of a fault, whatever the window's own label."""
    return np.zeros(len(samples), bool) if samples.answers is None else touching(samples, samples.answers[:, 0] == 1)


def labelled_normal(samples: Samples) -> NDArray[np.bool_]:
    """By someone's word. Lying in no interval of faults is not that."""
    targets = samples.targets(slice(None))[:, 0]
    return np.asarray((targets == 0) & ~np.signbit(targets) & ~labelled_faults(samples))


def anomaly_answers(
    log: Log, implied: NDArray[np.bool_], last_rows: NDArray[np.intp], flags: NDArray[Any]
) -> NDArray[np.float32]:
    """A sample's flag at its last row, as −0 if it is only `implied`; and a fault's at its other rows too."""
    answers = np.where(log.labels == 1, np.float32(1), np.float32(np.nan))
    answers[last_rows] = np.select([flags == UNLABELLED, (flags == 0) & implied[last_rows]], [np.nan, -0.0], flags)
    return answers[:, None]


def implied_rows(log: Log) -> NDArray[np.bool_]:
    return np.asarray(log.labels == (log.label_names.index(IMPLIED) if IMPLIED in log.label_names else -2))


def is_plain_verdict(name: str) -> bool:
    """Whether a label says by itself if it is an anomaly."""
    return class_key(name) in _NORMAL | _ANOMALOUS


def background_labels(log: Log, settings: ReaderSettings) -> list[int]:
    """The labels that give way to any other in a window: the normal ones, or else the log's commonest."""
    if not settings.traits.has_classes:
        return [0]
    normal = [code for code, name in enumerate(log.label_names) if class_key(name) in _normal_keys(settings)]
    return normal if normal or settings.normal else [int(np.bincount(log.labels + 1, minlength=2)[1:].argmax())]


def _normal_keys(settings: ReaderSettings) -> set[str]:
    return (set(map(class_key, settings.normal)) or _NORMAL) | {class_key(settings.other_label), class_key(IMPLIED)}
