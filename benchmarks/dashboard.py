"""How soon the dashboard names a clog, and how quick it is with 10,000 devices. An argument names a picture to save."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, expect

from benchmarks.fleets import bench
from benchmarks.timing import print_table
from edgefl.commands.dashboard import dashboard_served
from edgefl.job import load_job
from tests.support.browser import browser_tab
from tests.support.fleets import until
from tests.support.pumps import JOB, Pump
from tests.support.runs import round_record, write_run

DEVICES = 10_000


def clogs(tab: Page, picture: str | None) -> list[float]:
    """From the write of a pump's first clogged window until the page names the pump and the sensor."""
    with bench() as site:
        job, pumps = (
            load_job(JOB, ["fleet.min_devices=6"]),
            {f"pump-{n}": Pump(site.folder / f"{n}.csv", n) for n in range(1, 7)},
        )
        site.serve(job)
        for name, pump in pumps.items():
            pump.runs("usual", 600)
            site.join(job, name, pump.path)
        until(lambda: len(list(site.folder.glob("state/*/watch/begun"))) == len(pumps))
        with dashboard_served(site.run) as url:
            tab.goto(url)
            seconds = []
            for number, name in enumerate(["pump-2", "pump-5", "pump-1", "pump-3", "pump-4", "pump-6"]):
                time.sleep(1 + number / 6)
                pumps[name].runs("clogged", 1)
                began = time.monotonic()
                tab.get_by_text(f"{name}: alarm, pressure").wait_for()
                seconds.append(time.monotonic() - began)
                if picture and number == 1:
                    tab.set_viewport_size({"width": 1100, "height": 800})
                    tab.screenshot(path=picture)
            return seconds


def crowd(tab: Page) -> dict[str, list[float]]:
    """A made-up run folder of 1,000 rounds and 20,000 alarms, whose status changes before each look."""
    random, now, ids = np.random.default_rng(0), time.time(), [f"device-{number}" for number in range(DEVICES)]
    own = {
        "last_seen": now,
        "seconds": 1.0,
        "counted": 990,
        "model": 1000,
        "samples": 500,
        "drift": 0.5,
        "drifting": "x",
    }
    devices = {device: own | {"score": random.random()} for device in ids}
    devices |= {device: own | {"state": "absent", "reason": "it is not online"} for device in ids[::20]}
    status = {"name": "crowd", "state": "running", "message": "", "round": 1000, "rounds": None, "devices": devices}
    gain = {"model": "fleet", "gain": 0.1, "alone": 0.8, "kept": 0.9, "metric": "accuracy"}
    summary = {"strategy": "ridge", "rounds": 1000, "accuracy": 0.9, "details": {"gains": dict.fromkeys(ids, gain)}}
    alarm = {"start": "", "end": "", "windows": 3, "score": 4, "model": 1, "cause": {"x": 1}, "updated": now}
    found: dict[str, list[float]] = {"First screen": [], "First charts": [], "A refresh": []}
    with tempfile.TemporaryDirectory() as scratch:
        fleet = {"devices": {device: {"samples": 500} for device in ids}}
        write_run(run := Path(scratch), summary=summary, fleet=fleet, metrics=list(map(round_record, range(1, 1001))))
        with (run / "alarms.jsonl").open("w") as file:
            for n in range(20_000):
                print(
                    json.dumps(
                        alarm | {"id": f"{n:012x}", "device": ids[n % DEVICES], "open": n < 99, "raised": now - n}
                    ),
                    file=file,
                )
        for _ in range(3):
            write_run(run, status=status | {"updated": time.time()})
            with dashboard_served(run) as url:
                began = time.monotonic()
                tab.goto(url)
                for name, text in (("First screen", "Which device needs me?"), ("First charts", "Alarms by device")):
                    expect(tab.get_by_text(text)).to_be_visible()
                    found[name].append(time.monotonic() - began)
                tab.goto("about:blank")
                write_run(run, status=status | {"updated": time.time()})
                began = time.monotonic()
                assert tab.request.get(url.split("#")[0] + "live").ok
                found["A refresh"].append(time.monotonic() - began)
    return found


if __name__ == "__main__":
    with browser_tab() as page:
        times = {"A clog is named": clogs(page, next(iter(sys.argv[1:]), None))}
        times |= {f"{name}, {DEVICES:,} devices": own for name, own in crowd(page).items()}
    rows = ([name, f"{statistics.median(own):.2f}", f"{max(own):.2f}"] for name, own in times.items())
    print_table(["Seconds", "Median", "Longest"], rows)
