"""Handing newer models to the devices while a job goes on, and keeping the last few to go back to."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from edgefl.coordinator.store.checkpoint import read_model_files, store_model_files
from edgefl.coordinator.store.models import ModelFiles
from edgefl.coordinator.store.snapshot import Snapshot
from edgefl.runs.published import pinned_round, published_folder, published_rounds
from edgefl.runs.records import Record
from edgefl.strategies import Fleet, Outcome
from edgefl_broker.errors import EdgeflError

log = logging.getLogger("edgefl")


class Publisher:
    def __init__(self, folder: Path, current: int, done: int) -> None:
        self._folder = folder
        self._files: ModelFiles | None = None
        self._written: ModelFiles | None = None
        self._delivered: dict[str, tuple[int, int]] = {}  # the model's round and the device's boot
        self._pinned = self._held_back = 0
        for uncounted in [number for number in published_rounds(folder) if number > done]:
            shutil.rmtree(published_folder(folder, uncounted))
        if current:
            self._load(current)

    @property
    def current(self) -> int:
        """The round of the model that devices should hold, or 0."""
        return self._files.snapshot.round if self._files else 0

    def record(self) -> Record:
        """For the status and the summary."""
        return {"round": self.current or None, "pinned": bool(self._pinned), "held_back": self._held_back or None}

    def offer(self, snapshot: Snapshot, outcome: Outcome, fleet: Fleet, is_worse: Callable[[Snapshot], bool]) -> None:
        """Publish it, unless the operator has gone back, or it `is_worse` than the one that devices hold."""
        if self._pinned or (len(snapshot.models) > 1 and snapshot.assigned is None):
            return
        if self._files and is_worse(self._files.snapshot):
            if not self._held_back:
                log.warning(
                    "The model of round %d validates clearly worse than that of round %d, which the devices keep.",
                    snapshot.round,
                    self.current,
                )
            self._held_back = snapshot.round
            return
        self._files, self._held_back = ModelFiles.of(snapshot, outcome, fleet), 0
        self._files.write(place := published_folder(self._folder, snapshot.round))
        store_model_files(place, self._files)

    def deliver(self, fleet: Fleet) -> None:
        """Between rounds, so that devices get only models of rounds that have counted."""
        if (pinned := pinned_round(self._folder)) != self._pinned:
            self._pinned = pinned
            if pinned and self._load(pinned):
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

    def _load(self, round_: int) -> bool:
        try:
            self._files = read_model_files(published_folder(self._folder, round_))
        except (OSError, EdgeflError) as error:
            log.warning("The model of round %d cannot be handed over: %s", round_, error)
            return False
        return True
