"""A sample that was ever trained on is never validated on."""

import struct

import numpy as np
import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, TrainedSet, from_arrays, hold_out, read_samples
from edgefl_device.support.shuffle import mix

RANDOM = np.random.default_rng(0)
X, FLIPS = RANDOM.normal(size=(2000, 3)).astype(np.float32), RANDOM.integers(2, size=2000)
CHANGES = {
    "growing": [slice(0, 1000 + 50 * step) for step in range(8)],
    "growing from three": [slice(0, 3 + step**2) for step in range(20)],
    "sliding": [slice(5 * step, 400 + 5 * step) for step in range(40)],
    "sliding fast": [slice(73 * step, 400 + 73 * step) for step in range(20)],
    "shrinking": [slice(0, 1000 - 100 * step) for step in range(8)],
    "growing at the front": [slice(1000 - 100 * step, 1400) for step in range(8)],
}


def seen(samples):
    """The first channel's values, each of which is in one row only."""
    return set(samples.batch(slice(None))[:, 0].ravel().tolist())


def check_rounds(rounds, trained=None):
    """The share that was validated on, on average."""
    ever, shares, trained = set(), [], TrainedSet() if trained is None else trained
    for samples in rounds:
        train, validation = hold_out(samples, 0.2, 3, "sample", trained)
        ever |= seen(train)
        assert len(train) and not ever & seen(validation)
        shares.append(len(validation) / len(samples))
    return np.mean(shares)


@pytest.mark.parametrize("change", CHANGES)
def test_rows_stay_on_their_side(change):
    assert 0.12 < check_rounds(from_arrays(X[some], FLIPS[some]) for some in CHANGES[change]) < 0.25


def test_version_1_moved_them():
    train, _ = hold_out(from_arrays(X[:1000], FLIPS[:1000]), 0.2, 3)
    assert len(seen(train) & seen(hold_out(from_arrays(X[:1050], FLIPS[:1050]), 0.2, 3)[1])) > 100


@pytest.mark.parametrize("change", [name for name in CHANGES if name != "growing from three"])
@pytest.mark.parametrize(
    "keys", [{}, {"window_label": "majority"}, {"objective": "anomaly"}, {"objective": "regression"}]
)
def test_overlapping_windows_share_no_row_with_any_that_was_trained_on(change, keys):
    settings = ReaderSettings(window=10, stride=3, hold_out="sample", **keys)
    labels = np.arange(2000) // 90 % 2
    share = check_rounds(from_arrays(X[some], labels[some], settings=settings) for some in CHANGES[change])
    assert share > (0.1 if change.startswith("sliding") or change == "growing" else 0)


@pytest.mark.parametrize("flat", [False, True])
def test_windows_that_a_caller_cut_are_found_to_overlap(flat):
    windows = np.lib.stride_tricks.sliding_window_view(X[:, :1], 16, axis=0)[::4]
    windows = windows[:, 0] if flat else windows
    ever, trained = set(), TrainedSet()
    for first in range(0, 200, 7):
        samples = from_arrays(windows[first : first + 200], FLIPS[first : first + 200])
        train, validation = hold_out(samples, 0.2, 0, "sample", trained)
        ever |= set(train.batch(slice(None)).ravel().tolist())
        assert len(validation) > 20 and ever.isdisjoint(validation.batch(slice(None)).ravel().tolist())


def write_log(path, rows):
    path.write_text("t,a,b,c,label\n" + "".join(f"{row},{X[row, 0]},{X[row, 1]},{X[row, 2]},on\n" for row in rows))


@pytest.mark.parametrize("window", [0, 10])
def test_first_of_two_files_grows_and_the_device_restarts(tmp_path, window):
    (logs := tmp_path / "logs").mkdir()
    write_log(logs / "b.csv", range(1500, 2000))
    ever = set()
    for rows in (200, 700, 1400):
        write_log(logs / "a.csv", range(rows))
        samples = read_samples(logs, ReaderSettings(time="t", window=window))
        train, validation = hold_out(samples, 0.2, 0, "sample", TrainedSet(tmp_path / "trained.bin", run=7))
        ever |= seen(train)
        assert len(validation) and not ever & seen(validation)
    afresh = hold_out(samples, 0.2, 0, "sample", TrainedSet(tmp_path / "trained.bin", run=8))[1]
    assert len(afresh) == round(0.2 * len(samples)) > len(validation)


def test_unchanged_log_keeps_its_parts_and_writes_nothing(tmp_path):
    samples = from_arrays(X, np.arange(2000) // 500, settings=ReaderSettings(window=10, hold_out="sample"))
    path, expected = tmp_path / "trained.bin", hold_out(samples, 0.2, 0)[1].rows.tolist()
    assert hold_out(samples, 0.2, 0, "sample", TrainedSet(path))[1].rows.tolist() == expected
    stored = path.read_bytes()
    assert hold_out(samples, 0.2, 0, "sample", TrainedSet(path))[1].rows.tolist() == expected
    assert path.read_bytes() == stored


def test_record_of_training_is_bounded_and_survives_a_torn_write(tmp_path):
    trained = TrainedSet(path := tmp_path / "trained.bin")
    for first in range(1, 400_000, 20_000):
        trained.add(np.arange(first, first + 20_000), present=20_000)
    assert path.stat().st_size < 8 * 130_000
    path.write_bytes(path.read_bytes() + b"\1\2\3")
    TrainedSet(path).add(np.array([999_999]), present=20_000)
    assert TrainedSet(path).holds(np.array([400_000, 999_999, 1])).tolist() == [True, True, False]
    path.write_bytes(struct.pack("<4sIQ", b"EFLT", 2, 0))
    with pytest.raises(EdgeflError, match="later version"):
        TrainedSet(path)


@pytest.mark.parametrize("keys", [{"time": "t"}, {"time": "t", "window": 10}, {"ignore": ("t",)}])
@pytest.mark.parametrize("second", [range(400), range(153, 500)])
def test_export_that_was_downloaded_twice_is_named_and_does_not_leak(tmp_path, caplog, keys, second):
    write_log(tmp_path / "export.csv", range(400))
    write_log(tmp_path / "export2.csv", second)
    samples = read_samples(tmp_path, ReaderSettings(**keys))
    assert "export2.csv, row " in caplog.text and "repeats" in caplog.text
    assert check_rounds([samples]) > 0.05


def test_side_of_a_row_is_the_hash_that_phones_and_boards_repeat():
    def held(row):
        key = sum(mix(int(bits) + 0x9E3779B9 * (i + 1)) for i, bits in enumerate(row.view(np.uint32))) % 2**32
        return mix(key ^ mix(3)) < int(0.2 * 2**32)

    validation = hold_out(from_arrays(X[:200], FLIPS[:200]), 0.2, 3, "sample")[1]
    assert validation.rows.tolist() == [row for row in range(200) if held(X[row])]


def test_every_reading_of_a_coarse_sensor_is_in_both_parts():
    x = RANDOM.integers(3, size=(600, 2))
    for part in hold_out(from_arrays(x, x[:, 0]), 0.2, 0, "sample"):
        assert len(np.unique(part.batch(slice(None)), axis=0)) == 9


def test_idle_signal_is_no_copy_of_itself(tmp_path, caplog):
    (tmp_path / "log.csv").write_text(
        "x,label\n" + "0,idle\n" * 500 + "".join(f"{row % 7},saw\n" for row in range(500))
    )
    samples = read_samples(tmp_path / "log.csv", ReaderSettings(window=10))
    trained = TrainedSet()
    for _ in range(2):
        assert list(map(len, hold_out(samples, 0.2, 0, "sample", trained))) == [80, 20]
    assert not caplog.messages
