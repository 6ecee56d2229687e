"""A long run under mishaps, which must lose no reading or alarm, and whose memory and disk must stay flat.

    python -m benchmarks.endurance [--rounds 2000] [--mishaps 200] [--seed 0] [--folder DIR]

The seed decides the readings and the mishaps, but not how they fall between the processes' steps. `--folder` keeps the
parties' logs and files, and each look at their memory and disk.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil

from benchmarks.endurance import checks, growth
from benchmarks.endurance.mishaps import SPARED, Mishaps, planned
from benchmarks.endurance.site import COORDINATOR, DASHBOARD, DEVICES, JOB, PATIENCE, BrokenError, Site, site
from benchmarks.timing import print_table

Looks = dict[str, list[growth.Look]]
_LOOK_EVERY = 5  # rounds


def endure(place: Site, mishaps: Mishaps, rounds: int) -> Looks:
    looks: Looks = {name: [] for name in place.parties}
    done, moved = 0, time.monotonic()
    while done < rounds or not mishaps.over:
        place.tick()
        if (now := place.round) > done:
            if now // _LOOK_EVERY > done // _LOOK_EVERY:
                _look(place, now, looks)
            if now // 100 > done // 100:
                print(f"Round {now:,}, {mishaps.tally.total()} mishaps", file=sys.stderr, flush=True)
            done, moved = now, time.monotonic()
        elif time.monotonic() > moved + PATIENCE:
            raise BrokenError(f"the run does not go on after round {done}")
        mishaps.advance(done)
    return looks


def _look(place: Site, round_: int, looks: Looks) -> None:
    for name, party in place.parties.items():
        with suppress(psutil.Error), (place.folder / "looks.jsonl").open("a") as file:
            if party.process and party.runs:
                looks[name].append(growth.look(round_, party.process.pid, party.state))
                print(json.dumps({"party": name} | looks[name][-1]._asdict()), file=file)


def settled(place: Site, mishaps: Mishaps) -> list[checks.Finding]:
    """What is still amiss once the last clog is over, the readings have stopped, and all has had time to arrive."""
    place.plant.planting, fed = False, place.round
    while not all(pump.is_clear for pump in place.plant.pumps):
        place.tick()
    place.plant.flowing, end = False, time.monotonic() + PATIENCE / 2
    while True:
        for _ in range(20):
            place.tick()
        found = list(_findings(place, mishaps, fed))
        if all(one.sound for one in found) or time.monotonic() > end:
            return found


def _findings(place: Site, mishaps: Mishaps, fed: int) -> Iterator[checks.Finding]:
    pumps, page, run = place.plant.pumps, place.page, place.run
    raised = {name: one for device in DEVICES for name, one in checks.alarms_on_device(place.folder / device).items()}
    logged = {name for device in DEVICES for name in checks.alarms_logged(place.parties[device].log)}
    stored = {device: checks.stored_readings(place.folder / "kept" / device) for device in DEVICES}
    kept, (total, _) = checks.alarms_in_run(run), checks.alarms_shown(page.ask("live").get("alarms", ""))
    rounds = [json.loads(line)["round"] for line in (run / "metrics.jsonl").read_text().split("\n")[:-1]]
    yield checks.of_rounds(rounds, JOB["fleet"]["keep_rounds"])
    yield checks.of_masks(json.loads((run / "summary.json").read_text())["privacy"], fed)
    yield checks.of_readings({pump.name: pump.sent for pump in pumps}, stored)
    yield checks.of_clogs({pump.name: pump.events for pump in pumps}, kept)
    yield checks.of_run_folder(raised, logged, kept)
    yield checks.of_dashboard(raised, set(page.seen), set(page.doubled), total)
    yield checks.of_topic(raised, list(place.plant.heard))
    if mishaps.labels:
        yield checks.of_labels(mishaps.labels, raised)
    yield checks.Finding("The dashboard's answers", page.answers, {"errors": page.errors})


def _growths(looks: Looks) -> Iterator[growth.Growth]:
    for name in (COORDINATOR, DASHBOARD, SPARED):
        yield from growth.of_process(name, looks[name])
    for name in (COORDINATOR, *DEVICES):
        yield from growth.of_folder(name, looks[name])
    yield from growth.of_growing_files([one for own in looks.values() for one in own])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"--rounds": 2000, "--mishaps": 200, "--seed": 0}.items():
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--folder", type=Path)
    given, began = parser.parse_args(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the parties end too
    if given.folder:
        given.folder.mkdir(parents=True)
    with (
        nullcontext(given.folder)
        if given.folder
        else tempfile.TemporaryDirectory(prefix="edgefl-endurance-") as folder,
        site(Path(folder).resolve(), given.seed) as place,
    ):
        mishaps = Mishaps(place, planned(given.rounds, given.mishaps, given.seed))
        try:
            place.begin()
            looks = endure(place, mishaps, given.rounds)
            findings, growths = settled(place, mishaps), list(_growths(looks))
        except BrokenError as error:
            sys.exit(f"FAILED: {error}")
    tally = ", ".join(f"{what} {count}" for what, count in sorted(mishaps.tally.items()))
    spent = f"{(time.monotonic() - began) / 60:.1f} minutes, {sum(os.times()[:4]) / 60:.1f} of the processor"
    print(f"Seed {given.seed}, {spent}. {mishaps.tally.total()} mishaps: {tally}.\n")
    print_table(["What", "Count", "Amiss", ""], (one.row() for one in findings))
    print_table(["What", "Rounds", "Early", "Late", "Limit", ""], (one.row() for one in growths))
    sys.exit(not all(one.sound for one in (*findings, *growths)))


if __name__ == "__main__":
    main()
