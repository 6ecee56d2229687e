"""That the checks of benchmarks/endurance can fail, each for its own cause."""

import json
from collections import Counter

import pytest

from benchmarks.endurance import checks, growth
from benchmarks.endurance.mishaps import RESTARTS_UNTIL, SPARED, planned
from benchmarks.endurance.plant import Event, Pump
from benchmarks.endurance.site import COORDINATOR, DASHBOARD
from edgefl.commands.dashboard.views import Views
from edgefl_device.data.sources.base import Message
from edgefl_device.data.sources.store import MessageStore
from tests.support.runs import write_run

ALARM = {"device": "a", "start": "103", "end": "127", "open": False, "windows": 4, "score": 9.0, "label": "fault"}
RAISED = {"1" * 12: ALARM, "2" * 12: ALARM | {"start": "903"}}
FIRST, SECOND = RAISED


def amiss(finding):
    kinds = {kind: list(which) for kind, which in finding.faults.items() if which}
    assert finding.sound == (not kinds) == (finding.row()[-1] != "FAILED")
    return kinds


def test_a_reading_that_is_missing_doubled_or_torn_in_a_real_store_is_named(tmp_path):
    pump, store = Pump("a", seed=0), MessageStore(tmp_path)
    readings = [pump.reading().encode() for _ in range(6)]
    store.append(Message("t", 0, 1.0, b"\n".join(readings[at : at + 2])) for at in (0, 2, 4))
    assert not amiss(checks.of_readings({"a": 6}, {"a": checks.stored_readings(tmp_path)}))
    store.append([Message("t", 0, 1.0, readings[1]), Message("t", 0, 1.0, pump.reading().encode())])
    store.close()
    [segment] = tmp_path.glob("*.log")
    segment.write_bytes(segment.read_bytes()[:-1])
    found = checks.of_readings({"a": 7}, {"a": checks.stored_readings(tmp_path)})
    assert amiss(found) == {"lost": ["a #6"], "doubled": ["a #1"]}


def test_a_check_of_nothing_fails():
    assert not checks.of_readings({"a": 0}, {"a": Counter()}).sound


def test_a_clog_needs_one_timely_alarm_of_its_own():
    def of(*starts, device="a", length=24):
        alarms = {str(start): {"device": device, "start": str(start), "end": str(start + length)} for start in starts}
        return amiss(checks.of_clogs({"a": [Event("rinsing", range(20)), Event("clogged", range(100, 160))]}, alarms))

    assert not of(103)
    assert not of(55, 103)
    assert not of(55, length=100)
    assert of(55) == of(7, length=150) == {"lost": ["a #100"]}
    assert of() == of(143) == of(103, device="b") == {"lost": ["a #100"]}
    assert of(103, 135) == {"doubled": ["a #100"]}


def test_an_alarm_that_is_lost_or_stale_on_its_way_is_named():
    assert not amiss(checks.of_run_folder(RAISED, RAISED, RAISED))
    kept = {FIRST: ALARM | {"open": True}, "x": ALARM}
    found = checks.of_run_folder(RAISED, ["logged"], kept)
    assert amiss(found) == {"lost": [SECOND, "logged"], "unknown": ["x"], "out of date": [FIRST]}
    heard = [json.dumps({"id": FIRST, "open": True}), json.dumps({"id": SECOND, "open": False})]
    assert amiss(checks.of_topic(RAISED, heard)) == {"beginnings lost": [SECOND], "ends lost": [FIRST]}
    assert amiss(checks.of_labels({FIRST: "fault", SECOND: "normal"}, RAISED)) == {"lost": [SECOND]}


def test_an_alarm_that_the_real_dashboard_lacks_is_named(tmp_path):
    write_run(
        tmp_path,
        status={
            "name": "a",
            "state": "running",
            "message": "",
            "round": 1,
            "rounds": None,
            "devices": {},
            "updated": 1,
        },
    )
    record = ALARM | {"id": FIRST, "model": 1, "cause": {}, "raised": 1, "updated": 1}
    (tmp_path / "alarms.jsonl").write_text(json.dumps(record) + "\n")
    total, seen = checks.alarms_shown(Views(tmp_path).live("")["alarms"])
    assert not amiss(checks.of_dashboard(checks.alarms_in_run(tmp_path), seen, (), total))
    assert amiss(checks.of_dashboard(RAISED, seen, (), total)) == {"never listed": [SECOND], "wrong totals": [1]}


def test_rounds_and_masks_that_are_missing_are_found():
    assert not amiss(checks.of_rounds([3, 4, 5, 6], keep=2))
    assert amiss(checks.of_rounds([1, 2, 2, 4, 5], keep=2)) == {
        "missing or doubled": [2, 4],
        "past the log's bound": [1],
    }
    privacy = {"masked_sums": 40, "unmasked_sums": 9, "smallest_sum": 3, "cannot_mask": []}
    assert not amiss(checks.of_masks(privacy, 50)) and amiss(checks.of_masks(privacy, 100))


@pytest.mark.parametrize(
    ("leak", "named"),
    [
        ({}, None),
        ({"memory": 4000}, "a: memory, MB"),
        ({"handles": 0.01}, "a: open files and threads"),
        ({"blobs/#": 200}, "a: disk, MB"),
        ({"trained.bin": 200}, "trained.bin: peak, MB"),
    ],
)
def test_a_leak_of_so_much_a_round_is_named(leak, named):
    def look(round_):
        grown = Counter({what: int(each * round_) for what, each in leak.items()})
        disk = grown + Counter({"metrics.jsonl": 1000 * (100 + round_ % 100), "alarms.jsonl": 900 * round_})
        disk["trained.bin"] += 1000 * (round_ % 600)
        memory, handles = disk.pop("memory", 0), disk.pop("handles", 0)
        return growth.Look(round_, 1, 10**8 + memory, 20 + handles, disk, 0)

    looks = list(map(look, range(5, 2001, 5)))
    found = [*growth.of_process("a", looks), *growth.of_folder("a", looks), *growth.of_growing_files(looks)]
    assert [one.what for one in found if not one.sound] == [named] * bool(named)


def test_a_journal_that_is_flat_but_past_its_bound_is_named():
    looks = [growth.Look(round_, 1, 0, 0, {"trained.bin": 800_000}, 0) for round_ in range(5, 2001, 5)]
    assert [one.what for one in growth.of_growing_files(looks) if not one.sound] == ["trained.bin: peak, MB"]


def test_the_plan_is_seeded_and_spares_those_whose_memory_is_judged():
    plan = planned(2000, 200, seed=0)
    assert plan == planned(2000, 200, seed=0) != planned(2000, 200, seed=1) and len(plan) == 200
    ends = [one for one in plan if one.kind in ("kill", "stop")]
    late = {one.victim for one in ends if one.round >= RESTARTS_UNTIL * 2000}
    assert {one.victim for one in ends} - late == {COORDINATOR, DASHBOARD} and SPARED not in late
