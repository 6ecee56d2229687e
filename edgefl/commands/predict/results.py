"""A model's outputs as predictions: in words, as rows of a table, and beside what the data itself says."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgefl.runs.model import StoredModel
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, Samples, reorder_columns
from edgefl_device.data.classes import UNLABELLED, recode
from edgefl_device.data.names import OFFSET, listed
from edgefl_device.data.offsets import less_offsets, offsets_in
from edgefl_device.data.targets import channel_names
from edgefl_device.objectives.judge import judge
from edgefl_device.support.payloads import Floats


class Row(NamedTuple):
    row: int  # the line of the sample's last row; where there are no lines, its place in its file, from 1
    time: str
    prediction: str | tuple[float, ...]
    score: float | None  # a class's probability, or an anomaly score, which is an alarm above 1
    file: str
    cause: Mapping[str, float] | None = None  # a detector's: for an alarm, the channels' shares, the largest first

    @property
    def words(self) -> str:
        return self.prediction if isinstance(self.prediction, str) else ",".join(map(str, self.prediction))


@dataclass(frozen=True)
class Results:
    model: StoredModel
    samples: Samples
    outputs: Floats
    backlog: bool = False  # the samples were there before this process began to read

    def words(self) -> list[str]:
        return [Row(0, "", prediction, None, "").words for prediction, _ in self._predictions()]

    def __iter__(self) -> Iterator[Row]:
        samples = self.samples
        for entry, (prediction, score), cause in zip(
            samples.last_rows().tolist(), self._predictions(), self._causes(), strict=True
        ):
            first, file = samples.file_of(entry)
            line = 0 if samples.lines is None else int(samples.lines[entry])
            time = "" if samples.times is None else str(samples.times[entry]).strip()
            yield Row(line or entry - first + 1, time, prediction, score, file, cause)

    def rows(self) -> list[Row]:
        return list(self)

    def alarms(self) -> NDArray[np.bool_]:
        """A reading so far out that its score is no number is an alarm too."""
        return ~(self.outputs[:, 0] <= 1) & self.model.reader.traits.needs_threshold

    def verdict(self) -> str:
        """How the predictions compare with the labels or targets in the data; nothing if it has none."""
        samples, model = self.samples, self.model
        if not model.reader.traits.has_classes:
            comparable = samples.answers is not None and len(samples.classes) == len(model.classes)
            return judge(model.reader.objective, self.outputs, samples.targets(slice(None))) if comparable else ""
        if not (labelled := samples.labels != UNLABELLED).any():
            return ""
        truth = recode(samples.labels, samples.classes, model.classes)
        correct, count = int((self.outputs.argmax(axis=1) == truth).sum()), int(labelled.sum())
        line = f"Accuracy {correct / count:.2%} ({correct:,} of {count:,} labelled samples)"
        unknown = [samples.classes[label] for label in np.unique(samples.labels[labelled & (truth == UNLABELLED)])]
        return f"{line}; the model has no class for {listed(unknown)}" if unknown else line

    def _predictions(self) -> Iterator[tuple[str | tuple[float, ...], float | None]]:
        if self.model.reader.traits.has_classes:
            best = self.outputs.argmax(axis=1)
            with np.errstate(invalid="ignore"):
                chances = 1 / np.exp(self.outputs - self.outputs.max(axis=1, keepdims=True)).sum(axis=1)
            return zip((self.model.classes[index] for index in best), map(_short, chances), strict=True)
        if self.model.reader.traits.needs_threshold:
            words = ("anomaly" if alarm else "normal" for alarm in self.alarms())
            return zip(words, map(_short, self.outputs[:, 0]), strict=True)
        offsets = offsets_in(self.model.classes).tolist()
        return ((tuple(map(_restored, row, offsets)), None) for row in self.outputs)

    def _causes(self) -> Iterator[dict[str, float] | None]:
        alarms, detects = self.alarms(), self.model.reader.traits.needs_threshold
        if (shares := self.model.file.causes(self.samples.subset(np.flatnonzero(alarms)))) is None:
            return ({} if detects else None for _ in alarms)
        columns = [OFFSET.sub("", name).strip() for name in self.samples.columns or self.model.reader.features]
        names, rows = channel_names(columns, shares.shape[1]), iter(shares)
        return (_ranked(names, next(rows)) if alarm else {} for alarm in alarms)


def fitted(model: StoredModel, samples: Samples, settings: ReaderSettings, source: str) -> Samples:
    if settings.features == model.reader.features:  # otherwise the user has mapped other names onto the channels
        samples = reorder_columns(samples, model.reader.features)
    if samples.shape != model.reader.shape:
        raise EdgeflError(
            f"{source} has samples of the shape {list(samples.shape)}, but the model takes {list(model.reader.shape)}."
        )
    return less_offsets(samples, model.reader.features, model.classes)


def scored(model: StoredModel, samples: Samples) -> Results:
    return Results(model, samples, model.file.scores(samples))


def _ranked(names: tuple[str, ...], shares: Floats) -> dict[str, float]:
    """A channel whose error overflows has no number for its share, and leaves the others none."""
    if (overflows := np.isnan(shares)).any():
        shares = (overflows / overflows.sum()).astype(np.float32)
    return {names[channel]: _short(shares[channel]) for channel in np.argsort(-shares, kind="stable")}


def _short(number: np.float32) -> float:
    """With no more digits than a float32 has."""
    return float(str(number))


def _restored(number: np.float32, offset: float) -> float:
    return float(f"{_short(number) + offset:.15g}")
