"""Handing newer models to the devices while a job goes on, and keeping the last few to go back to."""

import shutil
from contextlib import nullcontext
from dataclasses import replace

from edgefl.coordinator.run import Run
from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl.coordinator.store.checkpoint import read_model_files, store_model_files
from edgefl.coordinator.store.models import ModelFiles
from edgefl.coordinator.store.snapshot import Snapshot
from edgefl.objectives import Measure, clearly_worse
from edgefl.objectives.ranking import ValidationScores
from edgefl.runs.records import Record, published_folder, published_rounds
from edgefl.strategies import Outcome
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.codecs import CODECS


class Publish(Stage):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._folder, saved = run.folder.path, run.folder.checkpoint
        self._files: ModelFiles | None = None
        self._written: ModelFiles | None = None
        self._delivered: dict[str, tuple[int, int]] = {}  # the model's round and the device's boot
        self._pinned = self._held_back = 0
        self._scores: ValidationScores = {}  # of the model that devices hold, when it was new
        for number in published_rounds(self._folder):
            if number > (saved.round if saved else 0):  # it never counted
                shutil.rmtree(published_folder(self._folder, number))
        if saved and saved.published:
            self._load(saved.published)

    @property
    def current(self) -> int:
        """The round of the model that devices should hold, or 0."""
        return self._files.snapshot.round if self._files else 0

    def record(self) -> Record:
        """For the status and the summary."""
        return {"round": self.current or None, "pinned": bool(self._pinned), "held_back": self._held_back or None}

    def run(self, attempt: Attempt) -> Attempt:
        """Store the model, unless the operator has gone back, or it is worse than the one that devices hold."""
        fleet, outcome = self._run.fleet, attempt.outcome
        if attempt.last or not self._run.plan.publishes(fleet.round):
            return attempt
        if self._hands_over_copies:
            outcome = replace(outcome, models=tuple(map(fleet.tasks.as_held, outcome.models)))
        if not attempt.measure.validation_scores:
            attempt = replace(attempt, measure=self._ranked(outcome))
        if self._pinned or (len(outcome.models) > 1 and outcome.assigned is None):
            return attempt
        if self._files and self._is_worse(attempt, self._files.snapshot):
            if not self._held_back:
                words = "The model of round %d validates clearly worse than that of round %d, which the devices keep."
                log.warning(words, fleet.round, self.current)
            self._held_back = fleet.round
            return attempt
        files = ModelFiles.of(Snapshot.of(fleet.round, outcome, attempt.measure.threshold), outcome, fleet)
        files.write(place := published_folder(self._folder, fleet.round))
        store_model_files(place, files)
        return replace(attempt, published=fleet.round)

    def commit(self, attempt: Attempt) -> None:
        """So devices get only models of rounds that have counted."""
        if attempt.published and self._load(attempt.published):
            self._held_back, self._scores = 0, attempt.measure.validation_scores

    def attend(self) -> None:
        fleet = self._run.fleet
        if not fleet.job.publish_every:
            return
        if (pinned := self._run.actions.directives().pinned) != self._pinned:
            self._pinned = pinned
            if pinned and self._load(pinned):
                self._scores = {}
                log.info("The devices go back to the model of round %d", pinned)
        if not (files := self._files):
            return
        if files is not self._written:
            files.write(self._folder)
            self._written = files
            others = [number for number in published_rounds(self._folder) if number != self.current]
            for old in others[: max(len(others) + 1 - fleet.job.fleet.keep_models, 0)]:
                shutil.rmtree(published_folder(self._folder, old))
        present = fleet.present
        wanted = {device: (self.current, present[device].boot) for device in fleet.devices if device in present}
        if behind := [device for device, own in wanted.items() if self._delivered.get(device) != own]:
            self._delivered |= {device: wanted[device] for device in files.hand_over(fleet, behind, interim=True)}
        self._run.note_failures()

    @property
    def _hands_over_copies(self) -> bool:
        """The quantized copy that devices train from costs no byte more. A solved model is no such copy."""
        job, trained = self._run.plan.job, self._run.plan.strategy.iterative
        return trained and job.strategy.head == "trained" and not CODECS[job.fleet.codec_down].lossless

    def _is_worse(self, attempt: Attempt, held: Snapshot) -> bool:
        """Clearly, and on the data that the devices have now."""
        model, scores = attempt.outcome.single, attempt.measure.validation_scores
        if not model or held.models[0].program.digest != model.program.digest or not scores:
            return False
        if self._hands_over_copies and scores.keys() == self._scores.keys() and not clearly_worse(scores, self._scores):
            return False  # to score the other again, it would have to travel whole
        earlier = self._ranked(replace(attempt.outcome, models=held.models)).validation_scores
        return bool(earlier) and clearly_worse(scores, earlier)

    def _ranked(self, outcome: Outcome) -> Measure:
        tasks = self._run.tasks
        with nullcontext() if all(map(tasks.is_held, outcome.models)) else tasks.exact_models():
            return self._run.evaluator.measure(outcome, {}, last=False, rank=True)

    def _load(self, round_: int) -> bool:
        try:
            self._files = read_model_files(published_folder(self._folder, round_))
        except (OSError, EdgeflError) as error:
            log.warning("The model of round %d cannot be handed over: %s", round_, error)
            return False
        return True
