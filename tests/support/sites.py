"""Devices whose logs grow as a test says."""

import numpy as np
import pytest

import edgefl
from edgefl.runs.status import read_status
from tests.support.fleets import in_thread, metrics
from tests.support.frozen import assert_pooled, scores
from tests.support.toy import summary

CENTRES = 2.7 * np.eye(3)  # the best possible accuracy is 95%


class Site:
    """Devices with a log each, and all rows that were ever written."""

    def __init__(self, folder, world=None, **options):
        self.folder, self.run, self.world, self.random = folder, folder / "run", world, np.random.default_rng(0)
        self.rows, self.parties, self.options = {}, {}, options

    def write(self, device, count, classes=(0, 1)):
        labels, path = self.random.choice(classes, count), self.folder / f"{device}.csv"
        rows = np.column_stack([(2 * np.eye(3)[labels] + self.random.normal(size=(count, 3))).round(3), labels])
        self.rows[device] = np.vstack([self.rows.get(device, rows[:0]), rows])
        with path.open("a") as file:
            file.write(
                "a,b,c,label\n" * (not file.tell()) + "".join(f"{a},{b},{c},{label:.0f}\n" for a, b, c, label in rows)
            )

    def join(self, device, url=None, **options):
        options |= self.options | {
            "job": "job",
            "id": device,
            "data": self.folder / f"{device}.csv",
            "state": self.folder / device,
        }
        if url:
            return in_thread(edgefl.join, broker=url, **options)
        self.parties[device] = self.world.start(lambda: edgefl.join(broker=self.world.url, stay=True, **options))
        return None

    def serve(self, job):
        self.parties[""] = self.world.start(lambda: edgefl.serve(job, out=self.run, broker=self.world.url))

    def until(self, condition):
        for _ in range(60):
            if (self.run / "summary.json").exists() and condition():
                return
            self.world.wait(1)
        pytest.fail(str({name: (party.ended, party.said[-800:]) for name, party in self.parties.items()}))

    def settles(self, *devices):
        rows = np.vstack([self.rows[device] for device in devices or self.rows])
        if self.world:
            self.until(lambda: summary(self.run)["details"]["samples"] == len(rows))
        assert_pooled(self.run, rows[:, :3], np.eye(int(rows[:, 3].max()) + 1)[rows[:, 3].astype(int)])


class Plant(Site):
    def write(self, device, count, classes=(0, 1, 2), told=(0, 1, 2), shift=0):
        labels, path = self.random.choice(classes, count), self.folder / f"{device}.csv"
        rows = (CENTRES[labels] + shift + self.random.normal(size=(count, 3))).round(3)
        with path.open("a") as file:
            file.write("a,b,c,label\n" * (not file.tell()))
            file.writelines(f"{a},{b},{c},{told[label]}\n" for (a, b, c), label in zip(rows, labels, strict=True))

    def start(self, job, devices="abcd", count=300, **options):
        for device in devices:
            self.write(device, count, **{key: each[device] for key, each in options.items()})
            self.join(device)
        self.serve(job)
        self.rests(0)

    def rests(self, after=None):
        """Returns once another round has counted, and the devices have any model that came of it."""
        after = len(metrics(self.run)) if after is None else after
        self.until(lambda: len(metrics(self.run)) > after)
        self.world.wait(4)

    def accuracy(self, device):
        labels = np.arange(6000) % 3
        x = CENTRES[labels] + np.random.default_rng(1).normal(size=(6000, 3))
        return np.mean(scores(self.folder / device / "model.onnx", x).argmax(axis=1) == labels)

    def status(self):
        self.parties[""].stop()
        return read_status(self.run)
