"""Samples that the coordinator holds for a strategy."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, Samples, read_samples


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

    def hold_out(self, source: Samples, seed: int) -> tuple[Samples, Samples]:
        """D and a class-balanced G, with |G| = β·|D|."""
        labels, counts = np.unique(source.labels, return_counts=True)
        each = round(len(source) * self.fraction / (1 + self.fraction) / len(labels))
        if not 0 < each < counts.min():
            raise EdgeflError(
                f"strategy.shared_fraction = {self.fraction} asks for {each} samples of each class, and the "
                f'smallest, "{source.classes[labels[counts.argmin()]]}", has {counts.min()}. Change the fraction.'
            )
        random, shared = np.random.default_rng(seed), np.zeros(len(source), dtype=bool)
        for label in labels:
            shared[random.choice(np.flatnonzero(source.labels == label), each, replace=False)] = True
        return source.subset(np.flatnonzero(~shared)), source.subset(np.flatnonzero(shared))
