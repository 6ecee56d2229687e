"""Seeded mishaps, one after another, to a coordinator and three `--stay` devices that go from run to run.

A world starts parties and lets time pass: it is the made-up one of world.py, or real processes on a real broker.
"""

import random
import re
import shutil
from collections import Counter
from functools import partial

import numpy as np
import onnxruntime

import edgefl
from edgefl.job import load_job
from tests.support.fleets import deployed, small_job

COORDINATOR = "coordinator"
PATIENCE = 120.0
CONFIGS = (
    ("strategy.name=scaffold", "fleet.codec_down=int8"),
    ("fleet.codec=compact", "fleet.codec_down=compact", "fleet.publish_every=4"),
    ("strategy.name=fedadam", "fleet.codec=int4", "fleet.codec_down=int4", "fleet.fraction=0.67"),
)
_FLEET = ("min_devices=3", "min_updates=2", "heartbeat=1", "round_timeout=20", "every=0.5")
_IRREPLACEABLE = ("checkpoint.bin", "job.json")
_LEAST_ACCURACY = 0.5  # guessing gives 0.1


def _serve(job, run, url):
    def note(line):
        with run.with_suffix(".counted").open("a") as file:
            file.write(f"{line['round']}\n")

    edgefl.serve(job, out=run, broker=url, on_round=note)


def _join(url, device, data, state, stay=True):
    edgefl.join(broker=url, job="test", id=device, data=data, state=state, stay=stay, engine="onnx")


def _read(path):
    return path.read_bytes() if path.exists() else b""


class Soak:
    """Raises AssertionError at the first broken promise. `tally` counts the mishaps, and what came of them."""

    def __init__(self, world, folder, seed, rounds=20):
        self.world, self.folder, self.seed, self.chance = world, folder, seed, random.Random(seed)
        job = small_job("split.devices=3", f"rounds={rounds}", *(f"fleet.{key}" for key in _FLEET))
        self.base, self.files = deployed(job, folder / "data")
        self.tally, self.story, self.parties, self.heard, self.runs = Counter(), [], {}, {}, 0
        for device in self.files:
            self.start(device)
        self.begin_run()

    def suffer(self, count):
        mishaps = (self.kill, self.restart, self.pause, self.truncate, self.delete, self.duplicate)
        for _ in range(count):
            self.world.wait(self.chance.uniform(0, 0.6))
            self.recover(0)
            mishap = self.chance.choice(mishaps)
            on_coordinator = mishap != self.duplicate and self.chance.random() < 0.4
            victim = COORDINATOR if on_coordinator else self.chance.choice(sorted(self.files))
            self.story.append(f"{self.world.now:.1f} s, after round {self.counted[-1:]}: {mishap.__name__} {victim}")
            self.tally[mishap.__name__] += 1
            mishap(victim)
            self.recover(1)
        self.recover(self.job.rounds + 1)

    def kill(self, victim):
        self.parties[victim].kill()
        self.world.wait(self.chance.choice([0, 0, 1, 5]))
        self.start(victim)

    def restart(self, victim):
        self.parties[victim].stop()
        self.start(victim)

    def pause(self, victim):
        """Something else may be killed and come back meanwhile, to hear answers that were meant for its last life."""
        self.parties[victim].pause()
        self.world.wait(self.chance.choice([0.3, 1, 3]))
        if self.chance.random() < 0.4:
            self.kill(self.chance.choice(sorted(self.parties.keys() - {victim})))
            self.world.wait(self.chance.choice([0.3, 2]))
        self.parties[victim].resume()

    def truncate(self, victim):
        self.damage(victim, lambda path, data: path.write_bytes(data[: self.chance.randrange(len(data) or 1)]))

    def delete(self, victim):
        if victim != COORDINATOR and self.chance.random() < 0.2:
            shutil.rmtree(self.folder / victim / self.chance.choice(["blobs", "state", ""]), ignore_errors=True)
            self.touched.add(victim)
        else:
            self.damage(victim, lambda path, _: path.unlink())

    def damage(self, victim, harm):
        """Half of the time the victim is down, and so finds the damage when it starts."""
        down = self.chance.random() < 0.5
        self.parties[victim].kill() if down else self.parties[victim].pause()
        folder = self.run if victim == COORDINATOR else self.folder / victim
        if files := sorted(path for path in folder.rglob("[!.]*") if path.is_file() and path.suffix != ".partial"):
            [path] = self.chance.choices(files, [4 if one.name == "checkpoint.bin" else 1 for one in files])
            self.story[-1] += f" {path.relative_to(folder)}{', while down' * down}"
            self.copies[path] = data = path.read_bytes()
            harm(path, data)
            self.touched.add(victim)
        self.start(victim) if down else self.parties[victim].resume()

    def duplicate(self, device):
        """The one that stays in the job is whichever the coordinator knew first."""
        first, stay = self.parties[device], self.chance.random() < 0.5
        heard = len(first.said)
        twin = self.world.start(partial(_join, self.world.url, device, self.files[device], self.folder / "twin", stay))

        def told():
            return "Another device is already" in twin.said + (twin.ended or "") + first.said[heard:]

        self.until(lambda: told() or self.over(), "nobody was told of the duplicate id")
        self.tally["duplicates told"] += told()
        twin.kill()

    def start(self, name):
        if name == COORDINATOR:
            self.parties[name] = self.world.start(partial(_serve, self.job, self.run, self.world.url))
        else:
            self.parties[name] = self.world.start(
                partial(_join, self.world.url, name, self.files[name], self.folder / name)
            )
        self.heard[name] = 0

    def begin_run(self):
        self.runs += 1
        self.run, self.copies, self.touched = self.folder / f"run-{self.runs}", {}, set()
        self.job = load_job(self.base, [f"seed={self.runs}", *CONFIGS[(self.seed + self.runs) % len(CONFIGS)]])
        self.heard = {name: len(party.said) for name, party in self.parties.items()}
        self.start(COORDINATOR)

    @property
    def counted(self):
        return [int(line) for line in _read(self.run.with_suffix(".counted")).split()]

    def over(self):
        return self.parties[COORDINATOR].ended is not None

    def recover(self, rounds):
        """Until the run has done so many more rounds or is over, seeing to a coordinator that stops."""
        goal = len(self.counted) + rounds
        while True:
            for step in range(len(self.counted), goal):
                self.until(lambda step=step: len(self.counted) > step or self.over(), "the run does not go on")
            if not self.over():
                break
            if not self.parties[COORDINATOR].ended:
                self.end_run()
                if rounds > self.job.rounds:
                    break
                self.begin_run()
                goal = 0
            else:
                self.restore()
        self.touched = set()

    def restore(self):
        """Do as the coordinator's last words say: they must name a damaged file that cannot be made again."""
        words = self.parties[COORDINATOR].ended
        named = [path for path in self.copies if path.name in _IRREPLACEABLE and path.name in words]
        self.require(named and words.startswith("EdgeflError"), f"the coordinator stopped with {words}")
        for path in named:
            path.write_bytes(self.copies.pop(path))
        self.tally["stops that named the file"] += 1
        self.start(COORDINATOR)

    def end_run(self):
        damaged, counted = {path.name for path in self.copies}, self.counted
        logged = [int(number) for number in re.findall(rb'{"round": (\d+),', _read(self.run / "metrics.jsonl"))]
        self.require(counted == sorted(set(counted)) and logged == sorted(set(logged)), "a round counted twice")
        self.require("metrics.jsonl" in damaged or logged == list(range(1, self.job.rounds + 1)), "a round is missing")
        lines = [line for name in ("metrics", "devices") for line in _read(self.run / f"{name}.jsonl").split(b"\n")]
        self.require(not any(line.rfind(b'{"round"') > 0 for line in lines), "a log was appended to in mid-line")
        self.world.wait(1)
        models = {device: _read(self.folder / device / "model.onnx") for device in self.files}
        content = {
            device for device in self.files if "The job is finished;" in self.parties[device].said[self.heard[device] :]
        }
        for _ in range(20):  # as the messages advise, for those that missed the final model
            self.start(COORDINATOR)
            self.until(self.over, "a finished run does not end")
            if self.parties[COORDINATOR].ended:
                self.restore()
                self.parties[COORDINATOR].kill()
            elif len({_read(folder / "model.onnx") for folder in (self.run, *map(self.folder.joinpath, models))}) == 1:
                break
            self.world.wait(3)
        else:
            self.require(False, "serving the finished run again does not give every device its model")
        final = _read(self.run / "model.onnx")
        for device in content - self.touched:
            self.require(models[device] in (final, b""), f"{device} took a stale model for the final one")
        self.tally["final models that were missed, and sent again"] += sum(one != final for one in models.values())
        test = np.load(self.job.data.test)
        [scores] = onnxruntime.InferenceSession(final).run(None, {"x": test["x"].astype(np.float32)})
        accuracy = np.mean(scores.argmax(1) == test["y"])
        self.require(accuracy > _LEAST_ACCURACY, f"the final model is right on {accuracy:.0%} of the test set")
        self.tally["runs"] += 1
        self.tally["rounds"] += self.job.rounds

    def until(self, condition, otherwise):
        end = self.world.now + PATIENCE
        while not condition():
            self.require(self.world.now < end, otherwise)
            for device in self.files:
                self.require(self.parties[device].ended is None, f"{device} exited: {self.parties[device].ended}")
            self.world.wait(0.05)

    def require(self, holds, otherwise):
        if not holds:
            logs = "".join(f"\n--- {name}\n{party.said[-1200:]}" for name, party in self.parties.items())
            raise AssertionError(
                f"Seed {self.seed}, {self.run.name}: {otherwise}\n" + "\n".join(self.story[-5:]) + logs
            )
