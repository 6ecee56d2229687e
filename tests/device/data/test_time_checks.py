"""Repeats, late rows, clocks that jump, zones and dates. A row's one reading says which it really is."""

import re
from datetime import datetime, timedelta, timezone
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_samples
from edgefl_device.data.cells import CellError, Numbers
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.data.tables.times import Times

seeded = settings(
    max_examples=40, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
KEYS = {"time": "t", "features": ("x",), "objective": "anomaly", "window": 2, "stride": 1}
START = datetime(2025, 6, 2, 8)


def text_of(rows):
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def windows(samples):
    return samples.batch(slice(None))[:, 0].astype(int).tolist()


def pairs(*stretches):
    return [[row, row + 1] for stretch in stretches for row in stretch[:-1]]


@pytest.fixture
def read(tmp_path):
    def read(rows, header="t,x", **keys):
        (tmp_path / "log.csv").write_text(f"{header}\n{text_of(rows)}")
        return read_samples(tmp_path / "log.csv", ReaderSettings(**KEYS | keys))

    return read


def test_repeats_count_once_and_are_counted(read):
    samples = read([(row, row) for row in range(20) for _ in range(3)])
    assert windows(samples) == pairs(range(20))
    assert [note.amount for note in samples.notes] == [40]


def test_repeats_count_once_without_a_window_too(read):
    assert len(read([(f"day {row}", row) for row in range(20) for _ in range(3)], window=0, stride=0)) == 20


def test_a_model_of_the_release_reads_repeats_as_it_was_trained_to(read, tmp_path):
    read([(row, row) for row in range(20) for _ in range(3)])
    stored = ReaderSettings.from_json('{"time": "t", "window": 2, "objective": "anomaly"}')
    assert (len(read_samples(tmp_path / "log.csv", stored)), stored.missing) == (30, "error")


@pytest.mark.parametrize("count", [200, 5000])
def test_equal_readings_under_a_coarse_clock_all_count(read, count):
    assert len(read([(row // 10, row // 4 % 3) for row in range(count)])) == count - 1


def delivered(count, delays, copies):
    """Each row is late by its delay, and some come again."""
    sent = [(row + delays.get(row, 0) + 0.5 * (row in delays), row) for row in range(count)]
    return [row for _, row in sorted(sent + [(row + delay + 0.7, row) for row, delay in copies.items()])]


mishaps = st.dictionaries(st.integers(2, 110), st.integers(1, 30), max_size=12)


@seeded
@given(delays=mishaps, copies=mishaps, cuts=st.sets(st.integers(8, 150), max_size=12))
def test_late_and_repeated_rows_give_the_windows_of_a_clean_link(read, tmp_path, delays, copies, cuts):
    rows = [(START + timedelta(seconds=5 * row), row) for row in delivered(150, delays, copies)]
    assert windows(read(rows)) == pairs(range(150))
    (growing := tmp_path / "growing.csv").write_text("t,x\n")
    feed, edges = file_feed(growing), [0, *sorted(cuts), len(rows)]
    for start, end in pairwise(edges):
        with growing.open("a") as file:
            file.write(text_of(rows[start:end]))
        try:
            held = feed.refresh(ReaderSettings(**KEYS, min_samples=1))
        except NoSamplesError:
            continue
    assert sorted(windows(held)) == pairs(range(150))


def test_groups_are_put_in_order_each_by_itself(read):
    rows = [(time, 100 * unit + time, unit) for time in (0, 1, 2, 4, 3, 5, 6) for unit in (0, 1)]
    assert sorted(windows(read(rows, "t,x,unit", group="unit"))) == pairs(range(7), range(100, 107))


def test_neighbours_are_swapped_back_without_a_steady_rate(read):
    times = np.cumsum(np.random.default_rng(0).exponential(size=200))
    rows = [(times[row], row) for row in delivered(200, {50: 1, 120: 2}, {})]
    assert windows(read(rows, max_gap=100)) == pairs(range(200))


@pytest.mark.parametrize("jump", [-50, -20, -10.5, -3.3, 30, 1e6])
def test_no_window_crosses_a_jump_of_the_clock(read, jump):
    assert windows(read([(row + jump * (row >= 50), row) for row in range(100)])) == pairs(range(50), range(50, 100))


def test_a_clock_that_runs_ahead_for_a_while_is_not_taken_for_late_rows(read):
    rows = [(row + 30 * (20 <= row < 30), row) for row in range(80)]
    assert windows(read(rows)) == pairs(range(20), range(20, 30), range(30, 80))


@pytest.mark.parametrize("form", [datetime.isoformat, lambda moment: (moment - datetime(1970, 1, 1)).total_seconds()])
@pytest.mark.parametrize("wrong", [datetime(1970, 1, 1), datetime(2000, 1, 1), datetime(2036, 2, 7)])
def test_rows_of_an_unset_clock_make_no_window_and_no_target(read, form, wrong):
    rows = [(form((wrong if row < 3 or 20 <= row < 24 else START) + timedelta(seconds=row)), row) for row in range(40)]
    samples = read(rows, objective="regression", time_left=True)
    assert windows(samples) == pairs(range(3, 20), range(24, 40))
    assert samples.targets(slice(None))[:, 0].tolist() == [39 - last for _, last in windows(samples)]
    assert [note.amount for note in samples.notes] == [7]


@pytest.mark.parametrize(
    "times",
    [
        [datetime(1970, 1, 1) + timedelta(seconds=row) for row in range(30)],
        [datetime(1970 + 2 * row, 1, 1) for row in range(30)],
        [datetime(2000, 1, 1) + timedelta(days=30 * row) for row in range(30)],
        [row * 10**8 for row in range(30)],
    ],
)
def test_clocks_that_are_old_or_count_from_a_boot_lose_nothing(read, times):
    assert windows(read(zip(times, range(30), strict=True))) == pairs(range(30))


@pytest.mark.parametrize("jump", [-1000, 10**6])
def test_time_left_is_unknown_before_the_clock_was_set(read, jump):
    samples = read([(row + jump * (row >= 5), row) for row in range(9)], objective="regression", time_left=True)
    assert (windows(samples), samples.targets(slice(None))[:, 0].tolist()) == (pairs(range(5, 9)), [2, 1, 0])


def local(zone, first, minutes, count):
    moments = (first.replace(tzinfo=timezone.utc) + timedelta(minutes=minutes * row) for row in range(count))
    return [moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for moment in moments]


@pytest.mark.parametrize("minutes", [1, 10, 30, 60])
@pytest.mark.parametrize(
    ("zone", "first"),
    [
        ("Europe/Berlin", datetime(2025, 10, 25, 20)),
        ("America/New_York", datetime(2025, 11, 2, 1)),
        ("Australia/Sydney", datetime(2025, 4, 5, 11)),
    ],
)
def test_the_repeated_hour_of_autumn_loses_nothing(read, zone, first, minutes):
    times = local(zone, first, minutes, count := 600 // minutes)
    assert len(set(times)) < count
    assert windows(read(zip(times, range(count), strict=True))) == pairs(range(count))
    long = [(time, name, row) for name in "xy" for row, time in enumerate(times)]
    assert windows(read(long, "t,sensor,value", channel="sensor", value="value", features=())) == pairs(range(count))


def test_labels_after_the_repeated_hour_stay_on_their_rows(read, tmp_path):
    times = local("Europe/Berlin", datetime(2025, 10, 25, 22), 10, 40)
    (tmp_path / "l.csv").write_text("start,end,label\n2025-10-26 04:00,2025-10-26 04:30,hot\n")
    samples = read(zip(times, range(40), strict=True), objective="classification", labels="l.csv", window=1)
    assert [f"{times[row]:%H:%M}" for (row,) in windows(samples)] == ["04:00", "04:10", "04:20", "04:30"]


@pytest.mark.parametrize(
    ("log", "wrong", "right", "cure"),
    [
        ("2025-06-02T12:0{}", "2025-06-02T12:0{}+02:00", "2025-06-02T12:0{}", "without a zone"),
        ("2025-06-02T10:0{}Z", "2025-06-02T12:0{}", "2025-06-02T12:0{}+02:00", "with their zone"),
        ("174885840{}", "2025-06-02 12:00:0{}", "2 Jun 2025 12:00:0{} CEST", "with their zone"),
    ],
)
def test_labels_and_logs_with_and_without_a_zone_are_not_mixed(read, tmp_path, log, wrong, right, cure):
    def labelled(form):
        (tmp_path / "l.csv").write_text(f"start,end,label\n{form.format(2)},{form.format(4)},hot\n")
        return read([(log.format(row), row) for row in range(9)], objective="classification", labels="l.csv", window=1)

    with pytest.raises(EdgeflError, match=cure):
        labelled(wrong)
    assert windows(labelled(right)) == [[2], [3], [4]]


def test_one_column_does_not_mix_zones(read):
    with pytest.raises(EdgeflError, match=r"row 7: .* has a zone, while the other times have none"):
        read([(f"2025-06-02T12:0{row}" + "Z" * (row > 4), row) for row in range(9)])


FORMS = [
    "%d.%m.%Y %H:%M:%S",
    "%d.%m.%y, %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d/%m/%Y %H:%M:%S",
    "%d-%m-%Y %H:%M:%S",
    "%d %b %Y %H:%M:%S",
    "%d-%b-%y %H:%M:%S",
    "%B %d, %Y %I:%M:%S%p",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%a %b %d %H:%M:%S %Y",
    "%Y/%m/%d %H:%M:%S",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y-%m-%d %H:%M:%S +0000",
]


@seeded
@given(moments=st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), max_size=5), padded=st.booleans())
@pytest.mark.parametrize("form", FORMS)
def test_dates_read_as_strftime_wrote_them(form, moments, padded):
    moments = [*(moment.replace(microsecond=0) for moment in moments), datetime(2025, 6, 14, 15, 4, 5)]
    times = Times("", Numbers("", ","))
    for moment in moments:
        times.add(moment.strftime(form if padded else re.sub("%([dmHI])", r"%-\1", form)))
    assert times.take().tolist() == [moment.replace(tzinfo=timezone.utc).timestamp() for moment in moments]


@settings(seeded, max_examples=300)
@given(st.lists(st.text("0123456789 /.:-+,TZpmJun", max_size=25) | st.text(max_size=10), max_size=4))
def test_any_cell_is_a_time_or_a_named_fault(cells):
    times = Times("", Numbers("", ","))
    try:
        for cell in cells:
            times.add(cell)
        moments = times.take()
    except CellError as error:
        assert str(error).startswith("is ")
    else:
        assert len(moments) == len(cells) and np.isfinite(moments).all()


@pytest.mark.parametrize(
    "form", ["%a %d/%m/%Y", "%m/%d/%y %I:%M %p", "%d-%m-%Y %H:%M:%S.%f", "%m/%d/%Y %H:%M:%S+02:00"]
)
def test_a_date_with_two_readings_asks_for_a_format_that_works(read, form):
    rows = [((datetime(2025, 1, 28) + timedelta(days=row)).strftime(form), row) for row in range(4, 14)]
    with pytest.raises(EdgeflError, match="which part is the day") as refusal:
        read(rows)
    offered = re.findall(r'"(%.*?)"', str(refusal.value))
    assert windows(read(rows, time_format=offered[form.startswith("%m")], max_gap=86400)) == pairs(range(4, 14))


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_midnight_shows_which_part_is_the_day(read, form):
    rows = [((START + timedelta(hours=row)).strftime(form), row) for row in range(30)]
    assert windows(read(rows)) == pairs(range(30))


@pytest.mark.parametrize("names", ["Date,Time", "Datum,Uhrzeit", "Date,Hour"])
def test_a_date_and_a_time_of_day_are_found_without_a_key(read, names):
    rows = [(*f"{START + timedelta(hours=row + 9 * (row > 19))}".split(), row) for row in range(30)]
    assert windows(read(rows, f"{names},x", time="", features=())) == pairs(range(20), range(20, 30))


def test_a_column_of_dates_is_the_time_under_any_name(read):
    rows = [(f"{START + timedelta(hours=row + 9 * (row > 19)):%d.%m.%Y %H:%M}", row) for row in range(30)]
    assert windows(read(rows, "Zeitpunkt,x", time="", features=())) == pairs(range(20), range(20, 30))
