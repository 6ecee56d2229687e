from dataclasses import replace

import numpy as np
import pytest

from edgefl_device.data import from_arrays
from edgefl_device.storage.alarms import AlarmBook
from edgefl_device.tasks.alarms import Alarms, Window

STORY = "." * 10 + "!" * 4 + "." * 12 + "!" * 3 + "." * 5 + "!" * 3 + "." * 10 + "!" * 2 + "." * 8
SAMPLES = from_arrays(np.float32(np.random.default_rng(0).normal(size=(len(STORY), 3, 4))), np.zeros(len(STORY), int))


@pytest.mark.parametrize(("saved", "killed"), [(0, 12), (5, 12), (11, 13), (0, 28), (0, 45), (27, 36), (12, 55)])
def test_windows_that_a_restart_brings_back_raise_no_second_alarm(tmp_path, saved, killed):
    book, ended = AlarmBook(tmp_path / "alarms.sqlite"), []
    windows = [Window("", 9, {}, mark == "!") for mark in STORY]
    for first, last in ((0, killed), (saved, len(STORY))):
        told = Alarms(book, "a").see(SAMPLES.subset(np.arange(first, last)), windows[first:last], 1, 1, again=True)
        ended += [alarm.windows for alarm in told if not alarm.open]
    assert ended == [4, 6, 2]


def test_an_alarm_during_an_outage_is_raised_though_the_last_one_comes_again_with_the_same_values(tmp_path):
    book, values = AlarmBook(tmp_path / "alarms.sqlite"), SAMPLES.values.copy()
    values[47:49] = values[10:12]
    samples = replace(SAMPLES, values=values, lines=np.arange(1, len(STORY) + 1, dtype=np.uint32))
    windows = [Window(str(place), 9, {}, mark == "!") for place, mark in enumerate(STORY)]
    list(Alarms(book, "a").see(samples.subset(np.arange(24)), windows[:24], 1, 1))
    told = Alarms(book, "a").see(samples.subset(np.arange(24, len(STORY))), windows[24:], 1, 1, again=True)
    assert [(alarm.start, alarm.windows) for alarm in told if not alarm.open] == [("26", 6), ("47", 2)]


@pytest.mark.parametrize(("saved", "killed"), [(0, 12), (11, 13), (12, 24), (24, 24), (26, 26), (27, 36), (12, 55)])
def test_a_sensor_that_sticks_again_during_an_outage_raises_another_alarm(tmp_path, saved, killed):
    book, values, ended = AlarmBook(tmp_path / "alarms.sqlite"), SAMPLES.values.copy(), []
    values[[mark == "!" for mark in STORY]] = 0
    samples = replace(SAMPLES, values=values, lines=np.arange(1, len(STORY) + 1, dtype=np.uint32))
    windows = [Window(str(place), 9, {}, mark == "!") for place, mark in enumerate(STORY)]
    for first, last in ((0, killed), (saved, len(STORY))):
        told = Alarms(book, "a").see(samples.subset(np.arange(first, last)), windows[first:last], 1, 1, again=True)
        ended += [(alarm.start, alarm.windows) for alarm in told if not alarm.open]
    assert ended == [("10", 4), ("26", 6), ("47", 2)]


@pytest.mark.parametrize("timed", [True, False], ids=["a rotated log with times", "a folder of logs without"])
def test_a_sensor_that_sticks_at_the_same_line_of_a_later_file_hides_no_alarm(tmp_path, timed):
    book, values, ended = AlarmBook(tmp_path / "alarms.sqlite"), SAMPLES.values.copy(), []
    values[47:49] = 0
    for day in (1, 2):
        files = ((0, "log.csv" if timed else f"day-{day}.csv"),)
        samples = replace(SAMPLES, values=values, lines=np.arange(1, len(STORY) + 1, dtype=np.uint32), files=files)
        windows = [Window(f"{day} {place}" * timed, 9, {}, mark == "!") for place, mark in enumerate(STORY)]
        told = Alarms(book, "a").see(samples, windows, 1, 1, again=True)
        ended += [alarm.windows for alarm in told if not alarm.open]
    assert ended == [4, 6, 2, 4, 6, 2]
