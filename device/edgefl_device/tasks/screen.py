"""Keeps a detector from learning a fault: each new window is judged, once, before any task sees it.

The judge is the device's own model.onnx, which raises its alarms. A change that stays under its threshold until the
next model has learnt it is drift, and passes. One that crosses the threshold does not, however long it lasts.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.alarms import Verdict
from edgefl_broker.protocol.notes import Code, Note
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.data import Samples, TrainedSet
from edgefl_device.data.checks.fingerprints import among
from edgefl_device.data.keys import sample_keys, stretch_keys
from edgefl_device.data.steps.normality import labelled_faults, labelled_normal
from edgefl_device.engines.model_file import ModelFile
from edgefl_device.storage.alarms import AlarmBook
from edgefl_device.storage.models import ModelStore
from edgefl_device.storage.reserve import Reserve

# The first four are a stored key's last two bits. Of several verdicts on one sample, the last counts.
_ALARM, _AMONG_ALARMS, _BEFORE_ANY_MODEL, _NORMAL, _NEW = range(5)
_EPISODE_ALARMS, _EPISODE_GAP = 3, 32  # so many alarms, each within so many windows of the one before
_AT_ONCE = 4096
_WORTH_A_NOTE = 16  # alarms in episodes; fewer come by chance
_MOST_HELD_OUT = 256  # windows of a growing log. They are its newest, and drift must not outrun what is learnt


@dataclass(frozen=True)
class Screened:
    passed: NDArray[np.bool_]
    most_held_out: float = math.inf
    notes: tuple[Note, ...] = ()
    faults: NDArray[np.bool_] | bool = False  # by the operator's word on an alarm
    taught: NDArray[np.bool_] | bool = False  # normal by that word, and to be learnt


class Screen:
    """Its verdicts outlast restarts and runs, in `screen/` of the device's state folder."""

    def __init__(self, state: Path, run: int, book: AlarmBook | None = None) -> None:
        """The `book` holds the operator's labels."""
        self.book = book
        self._folder, self._run, self._model = state / "screen", run, ModelStore(state).path
        self._verdicts = TrainedSet(self._folder / "verdicts.bin")
        self.reserve = Reserve(self._folder / "reserve.safetensors")

    def screened(self, samples: Samples) -> Screened:
        """Which of all that the device holds, oldest first, may be learnt."""
        self._folder.mkdir(parents=True, exist_ok=True)
        keys, verdicts = sample_keys(samples) & ~np.uint64(3), np.full(len(samples), _NEW, np.uint8)
        for verdict in range(_NEW):
            verdicts[self._verdicts.holds(keys | np.uint64(verdict))] = verdict
        new, pardoned, faults = verdicts == _NEW, self._called("normal", samples), self._called("fault", samples)
        marked = labelled_normal(samples)
        if new.all() and (not len(self._verdicts) or self.reserve.run not in (self._run, None)):
            self._begin(samples)
            verdicts[:] = _BEFORE_ANY_MODEL
        elif new.any():
            verdicts[new] = self._judged(samples.subset(np.flatnonzero(new)), alarmed=_ALARM in verdicts)
        self.reserve.serve(self._run)
        episodes = _episodes((verdicts == _ALARM) & ~marked & ~pardoned, overlap := round(samples.overlap()))
        if new.any():
            verdicts[new & episodes & (verdicts == _NORMAL)] = _AMONG_ALARMS
            self._verdicts.add((keys | verdicts)[verdicts != _NEW], present=len(keys))
        marked |= (taught := pardoned & (pardoned.any() and not self._keeps_apart()))
        passed = (np.isin(verdicts, (_BEFORE_ANY_MODEL, _NORMAL)) | marked) & ~faults
        unexplained = episodes & ~passed & ~labelled_faults(samples) & ~faults & ~pardoned
        count, alarms = int(unexplained.sum()), np.count_nonzero(unexplained & (verdicts == _ALARM))
        words = f"does not learn from {count:,} samples among its alarms. If they are normal running, label them so"
        grows = samples.timed and (verdicts != _BEFORE_ANY_MODEL).any()
        notes = (Note(words, Code.AMONG_ALARMS, count),) * bool(alarms >= _WORTH_A_NOTE * overlap)
        return Screened(passed, _MOST_HELD_OUT * overlap if grows else math.inf, notes, faults, taught & passed)

    def _called(self, verdict: Verdict, samples: Samples) -> NDArray[np.bool_]:
        """The samples that lie mostly within an alarm with that label."""
        found = np.zeros(len(samples), bool)
        if self.book and (alarms := self.book.labelled(verdict)):
            keys = np.unique(np.concatenate([one.keys for one in alarms]))
            for start in range(0, len(samples), _AT_ONCE):
                own = stretch_keys(samples.subset(np.arange(len(samples))[start : start + _AT_ONCE]))
                found[start : start + _AT_ONCE] = among(own.ravel(), keys).reshape(own.shape).mean(axis=1) >= 0.5
        return found

    def _keeps_apart(self) -> bool:
        try:
            return ModelFile(self._model_file()).keeps_apart
        except EdgeflError:
            return True

    def _begin(self, samples: Samples) -> None:
        """All of this data counts as normal. A model that finds its end unusual is of other data, and judges none."""
        self.reserve.ignored_model = ""
        newest = self._judged(
            samples.subset(np.arange(len(samples))[-_EPISODE_GAP * round(samples.overlap()) :]), alarmed=False
        )
        self.reserve.begin(digest_of(self._model_file()).hex() if np.mean(newest == _ALARM) > 0.25 else "")

    def _judged(self, samples: Samples, *, alarmed: bool) -> NDArray[np.intp] | int:
        """What comes before the first model has raised no alarm. If a model was lost, they wait for the next."""
        file = self._model_file()
        if file and digest_of(file).hex() != self.reserve.ignored_model:
            try:
                if (model := ModelFile(file)).detects(samples):
                    scores, untaught = model.scores(samples), model.untaught_scores(samples)
                    learnt = (scores if untaught is None else untaught)[:, 0] <= 1
                    return np.select([learnt, scores[:, 0] <= 1], [_NORMAL, _AMONG_ALARMS], _ALARM)
            except EdgeflError:
                return _NEW
        return _NEW if alarmed else _BEFORE_ANY_MODEL

    def _model_file(self) -> bytes:
        return self._model.read_bytes() if self._model.is_file() else b""


def _episodes(alarms: NDArray[np.bool_], overlap: int) -> NDArray[np.bool_]:
    """The stretches in which alarms come thickly, and the calm that must follow before they count as over.

    A fault near the threshold raises only some alarms. Its other windows would lift the threshold over the rest.
    """
    places, gap = np.flatnonzero(alarms), _EPISODE_GAP * overlap
    within = np.zeros(len(alarms), dtype=bool)
    for run in np.split(places, np.flatnonzero(np.diff(places) > gap) + 1):
        if len(run) >= _EPISODE_ALARMS and run[-1] - run[0] >= (_EPISODE_ALARMS - 1) * overlap:
            within[max(run[0] - overlap, 0) : run[-1] + gap + 1] = True
    return within
