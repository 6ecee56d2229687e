import io
import subprocess
import sys
import time

import pytest
from rich.console import Console

from edgefl.commands.status import show_status
from edgefl.runs.status import read_status
from edgefl_broker.errors import EdgeflError
from tests.support.runs import device_record, status_record, write_run


def shown(run, *, terminal=False, **options):
    console = Console(file=io.StringIO(), width=160, force_terminal=terminal, force_interactive=terminal, _environ={})
    show_status(run, console=console, **options)
    return console.file.getvalue()


def row_of(device, text):
    return next(" ".join(line.split()) for line in text.splitlines() if line.startswith(device))


def test_shows_the_round_whom_it_awaits_and_each_device(tmp_path):
    devices = {
        "pi-1": device_record(last_seen=time.time() - 600, memory=91_200_000, temperature=81.2, throttled=True),
        "pi-2": {"last_seen": None},
        "pi-3": device_record(last_seen=time.time() - 7200, seconds=12.34, rejected="its update is not finite"),
    }
    text = shown(write_run(tmp_path, status=status_record(devices=devices, awaiting=["pi-2"])))
    assert text.startswith("pumps: running, round 3 of 20, 3 devices\nAwaiting 1 device: pi-2\n")
    assert row_of("pi-1", text) == "pi-1 throttled 10.0 min ago 250 ms 91.2 MB 81 °C"
    assert row_of("pi-2", text) == "pi-2 awaited never - - -"
    assert row_of("pi-3", text) == "pi-3 rejected 2.0 h ago 12.3 s - - its update is not finite"


@pytest.mark.parametrize(("state", "stale"), [("waiting", True), ("running", True), ("finished", False)])
def test_says_when_the_coordinator_has_stopped_updating(tmp_path, state, stale):
    write_run(tmp_path, status=status_record(state=state, updated=time.time() - 300))
    assert read_status(tmp_path)["stale"] == stale
    assert ("(process 4321) stopped updating 5.0 min ago" in shown(tmp_path)) == stale


def test_names_stay_text(tmp_path):
    hostile = "[/bold]:smile:\x1b]0;owned\x07\u202e"
    devices = {"pi": device_record(last_seen=None, rejected=hostile)}
    text = shown(write_run(tmp_path, status=status_record(name=hostile, message=hostile, devices=devices)))
    assert text.count(r"[/bold]:smile:\x1b]0;owned\x07\u202e") == 3


def test_large_fleet_shows_those_in_trouble_unless_all_are_asked_for(tmp_path):
    devices = {f"pi-{number:03}": {"last_seen": None} for number in range(120)}
    devices["pi-119"]["rejected"] = "too large"
    write_run(tmp_path, status=status_record(devices=devices, awaiting=["pi-100"]))
    text = shown(tmp_path)
    assert "too large" in row_of("pi-119", text)
    assert "awaited" in row_of("pi-100", text)
    assert "and 70 more" in text
    assert shown(tmp_path, everyone=True).count("never") == 120


def test_refreshes_on_a_terminal_until_the_run_ends(tmp_path, monkeypatch):
    later = iter([status_record(round=4), status_record(round=20, state="finished")])
    monkeypatch.setattr(time, "sleep", lambda _: write_run(tmp_path, status=next(later)))
    write_run(tmp_path, status=status_record())
    assert "round 4" not in shown(tmp_path, terminal=True, once=True)
    text = shown(tmp_path, terminal=True)
    assert text.index("round 3 of") < text.index("round 4 of") < text.index("finished, round 20 of")


@pytest.mark.parametrize(
    ("content", "reason"), [(None, "has no status.json"), ("{", "is damaged"), ('{"format": 2}', "Upgrade edgefl")]
)
def test_unreadable_status_is_explained(tmp_path, content, reason):
    if content:
        (tmp_path / "status.json").write_text(content)
    with pytest.raises(EdgeflError, match=reason):
        read_status(tmp_path)


def test_needs_only_the_base_install():
    heavy = {"torch", "pydantic", "matplotlib", "jinja2", "numba"}
    code = f"import sys, edgefl.commands.status; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
