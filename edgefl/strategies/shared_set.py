"""Samples that the coordinator holds for a strategy."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, Samples, read_samples
from edgefl_device.data.steps.validation import time_ranks


@dataclass(frozen=True)
class SharedSet:
    file: Path | None
    fraction: float  # of the devices' data, when a simulation without a file holds it out of its source

    def read(self, reader: ReaderSettings) -> Samples:
        if self.file is None:
            raise EdgeflError(
                "sharing needs the shared set as a file. Name it in strategy.shared; `edgefl split` writes one."
            )
        return read_samples(self.file, reader)

    def hold_out(self, source: Samples, seed: int, *, validated: bool = False) -> tuple[Samples, Samples]:
        """D and a class-balanced G, with |G| = β·|D|. If `validated`, part of D will give the score."""
        labels, counts = np.unique(source.labels, return_counts=True)
        each = round(len(source) * self.fraction / (1 + self.fraction) / len(labels))
        if not 0 < each < counts.min():
            raise EdgeflError(
                f"strategy.shared_fraction = {self.fraction} asks for {each} samples of each class, and the "
                f'smallest, "{source.classes[labels[counts.argmin()]]}", has {counts.min()}. Change the fraction.'
            )
        random, shared = np.random.default_rng(seed), np.zeros(len(source), dtype=bool)
        ages = time_ranks(source) if validated else None
        for label in labels:
            members = np.flatnonzero(source.labels == label)
            if ages is not None:  # every device trains on these, so they must not overlap the newest windows
                members = members[np.argsort(ages[members], kind="stable")][: max(each, len(members) // 2)]
            shared[random.choice(members, each, replace=False)] = True
        return source.subset(np.flatnonzero(~shared)), source.subset(np.flatnonzero(shared))
