from datetime import datetime, timedelta

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, hold_out, read_samples, write_npz

seeded = settings(
    max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
stretches = st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 25), st.booleans()), min_size=1, max_size=6)


def log(folder, times, labels=None, **keys):
    """The one feature is the row's number, so a window shows which rows it holds."""
    rows = zip(times, labels or "a" * len(times), strict=True)
    text = "t,row,label\n" + "".join(f"{time},{row},{label}\n" for row, (time, label) in enumerate(rows))
    (folder / "log.csv").write_text(text)
    return read_samples(folder / "log.csv", ReaderSettings(time="t", features=("row",), **keys))


def rows_of(samples):
    return samples.batch(slice(None))[:, 0].astype(int).tolist()


def unrolled(plan):
    times, labels = [], []
    for label, length, gap in [("c", 8, False), *plan]:
        start = times[-1] + (50 if gap else 1) if times else 0
        times += range(start, start + length)
        labels += label * length
    return times, labels


@seeded
@given(plan=stretches, window=st.integers(1, 8), stride=st.integers(1, 9))
def test_windows_are_those_of_the_definition(tmp_path, plan, window, stride):
    times, labels = unrolled(plan)
    expected, first = [], 0
    for row in range(len(times)):
        if row and (labels[row] != labels[row - 1] or times[row] - times[row - 1] > 1):
            first = row
        if (start := row + 1 - window) >= first and (start - first) % stride == 0:
            expected.append(list(range(start, row + 1)))
    samples = log(tmp_path, times, labels, window=window, stride=stride)
    assert rows_of(samples) == expected
    assert [samples.classes[label] for label in samples.labels] == [labels[rows[0]] for rows in expected]
    assert samples.values.shape == (len(times), 1)


@seeded
@given(plan=stretches, window=st.integers(1, 8), stride=st.integers(1, 9), fraction=st.floats(0.05, 0.95))
def test_validation_follows_training_in_each_class_and_shares_no_row(tmp_path, plan, window, stride, fraction):
    samples = log(tmp_path, *unrolled(plan), window=window, stride=stride)
    train, validation = hold_out(samples, fraction, seed=0)
    for label in range(len(samples.classes)):
        every, early, late = (part.rows[part.labels == label] for part in (samples, train, validation))
        assert len(early)
        assert bool(len(late)) == (every.max() - every.min() >= window)
        assert all(late >= early.max() + window)
        assert all(start + window > late.min() for start in set(every) - set(early) - set(late))

    write_npz(tmp_path / "split.npz", samples)
    again = hold_out(read_samples(tmp_path / "split.npz", ReaderSettings(window=window)), fraction, seed=1)
    assert [rows_of(part) for part in again] == [rows_of(train), rows_of(validation)]


@pytest.mark.parametrize(
    ("written", "time_format"),
    [
        ("%Y-%m-%dT%H:%M:%S", ""),
        ("%Y-%m-%d %H:%M:%S.%fZ", ""),
        ("%Y/%m/%d %H:%M:%S+01:00", ""),
        ("%H:%M:%S", ""),
        ("%d.%m.%Y %H:%M:%S", "%d.%m.%Y %H:%M:%S"),
    ],
)
def test_gap_is_found_in_dates(tmp_path, written, time_format):
    start = datetime(2024, 3, 4, 9, 59, 58)
    times = [(start + timedelta(seconds=second)).strftime(written) for second in (0, 1, 2, 60, 61)]
    assert rows_of(log(tmp_path, times, window=2, stride=1, time_format=time_format)) == [[0, 1], [1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("times", "keys", "starts"),
    [
        ([0, 1.1, 1.9, 4, 5, 6], {}, [0, 1, 2, 3, 4]),  # jitter, and one lost row
        ([0, 0, 0, 1, 1, 1, 2, 9], {}, [0, 1, 2, 3, 4, 5]),  # a clock coarser than the sensor
        ([5, 6, 7, 0, 1], {}, [0, 1, 3]),  # a reboot
        ([1_700_000_000 + step / 100 for step in (0, 1, 2, 9, 10)], {}, [0, 1, 3]),
        ([0, 1, 2, 9, 10], {"max_gap": 7}, [0, 1, 2, 3]),
    ],
)
def test_what_counts_as_a_gap(tmp_path, times, keys, starts):
    assert log(tmp_path, times, window=2, stride=1, **keys).rows.tolist() == starts


def test_log_saved_newest_first_is_read_oldest_first(tmp_path):
    assert rows_of(log(tmp_path, [9, 8, 4, 3, 2, 1], window=2)) == [[5, 4], [3, 2], [1, 0]]


def test_too_long_a_window_is_refused_with_the_longest_stretch(tmp_path):
    with pytest.raises(EdgeflError, match=r"has 3\. Lower data\.window"):
        log(tmp_path, range(5), "aabbb", window=4)


def test_class_that_gets_no_window_is_reported(tmp_path, caplog):
    assert log(tmp_path, range(5), "aabbb", window=3).classes == ("b",)
    assert '"a" never lasts for a window' in caplog.text


@pytest.mark.parametrize("between", ["oops,a", "row,label"])
def test_window_does_not_span_a_dropped_row_or_a_repeated_header(tmp_path, caplog, between):
    (tmp_path / "log.csv").write_text(f"row,label\n0,a\n1,a\n{between}\n2,a\n3,a\n")
    samples = read_samples(tmp_path / "log.csv", ReaderSettings(window=2, stride=1, missing="drop"))
    assert rows_of(samples) == [[0, 1], [2, 3]]
    assert "row 4" in caplog.text


def test_groups_that_take_turns_get_windows_of_their_own(tmp_path):
    lines = "".join(f"{row // 2},{row},{'qp'[row % 2]},a\n" for row in range(8))
    (tmp_path / "log.csv").write_text("time,row,pump,label\n" + lines)
    samples = read_samples(tmp_path / "log.csv", ReaderSettings(time="time", group="pump", window=2))
    assert rows_of(samples) == [[0, 2], [1, 3], [4, 6], [5, 7]]
    assert [samples.group_names[group] for group in samples.groups] == list("qpqp")
