import sys

import numpy as np
import pytest
from scipy.io import savemat

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_samples

RAMP = np.arange(8.0)
WRITERS = {
    "mat": savemat,
    "packed.mat": lambda path, arrays: savemat(path, arrays, do_compression=True, oned_as="column"),
    "v4.mat": lambda path, arrays: savemat(path, arrays, format="4"),
    "npz": lambda path, arrays: np.savez(path, **arrays),
    "npy": lambda path, arrays: np.save(path, next(iter(arrays.values()))),
}


def read(path, labelled=True, **keys):
    samples = read_samples(path, ReaderSettings(**keys), labelled=labelled)
    return samples, samples.batch(slice(None)).tolist(), [samples.classes[at] for at in samples.labels if at >= 0]


@pytest.mark.parametrize("suffix", WRITERS)
def test_lone_signal_reads_alike_under_any_name(tmp_path, suffix, caplog):
    WRITERS[suffix](tmp_path / f"ok_1.{suffix}", {"healthy": RAMP, "rpm": 1797})
    WRITERS[suffix](tmp_path / f"worn_2.{suffix}", {"inner": -RAMP[:, None], "rpm": 1750})
    samples, windows, labels = read(tmp_path, window=4, file_names="{label}_{group}")
    assert windows == [[[0, 1, 2, 3]], [[4, 5, 6, 7]], [[0, -1, -2, -3]], [[-4, -5, -6, -7]]]
    assert labels == ["ok", "ok", "worn", "worn"] and len(samples.group_names) == 2
    clips = read(tmp_path, file_names="{label}_*", features=samples.columns)
    assert clips[1:] == ([[RAMP.tolist()], [(-RAMP).tolist()]], ["ok", "worn"]) and not caplog.messages


def test_signals_match_whatever_the_number_of_their_run(tmp_path):
    savemat(tmp_path / "ok_1.mat", {"X097_DE": RAMP, "X097_FE": RAMP + 10, "X097RPM": 1797})
    savemat(tmp_path / "worn_1.mat", {"X105_FE": RAMP + 30, "X105_DE": RAMP + 20})
    keys = {"file_names": "{label}_*", "window": 8}
    samples = read(tmp_path, **keys)[0]
    assert samples.columns == ("X*_DE", "X*_FE") and samples.batch(slice(None))[..., 0].tolist() == [[0, 10], [20, 30]]
    for choice in ({"features": ("*_fe",)}, {"features": samples.columns[1:]}, {"ignore": ("*DE",)}):
        assert np.array(read(tmp_path, **keys, **choice)[1])[..., 0].tolist() == [[10], [30]]
    with pytest.raises(EdgeflError, match=r'2 signals that fit "X\*" .* "X097_DE", "X097_FE"'):
        read(tmp_path, **keys, features=("X*",))


@pytest.mark.parametrize("name", ["Fs", "sr", "sampleRate", "sample_rate_hz", "SamplingFrequency", "fs_Hz", "ODR"])
def test_rate_is_known_by_its_usual_names(tmp_path, name):
    savemat(tmp_path / "1.mat", {"acc": RAMP, name: 8, "rpm": 1797, "label": "ok"})
    assert read(tmp_path, window=4)[0].rate == 8


def test_struct_gives_its_matrix_rate_and_label(tmp_path):
    axes = np.stack([RAMP, RAMP + 10])
    savemat(tmp_path / "1.mat", {"run": {"acc": axes, "Fs": 8, "label": "ok", "t": RAMP / 8, "note": "text"}})
    savemat(tmp_path / "2.mat", {"run": {"acc": np.repeat(axes, 2, axis=1).T, "Fs": 16, "label": "worn"}})
    with pytest.raises(EdgeflError, match=r"data\.sample_rate"):
        read(tmp_path, window=8)
    for keys in ({"window": 8}, {}):
        samples, windows, labels = read(tmp_path, sample_rate=8, **keys)
        assert (samples.columns, samples.rate, labels) == (("signal.0", "signal.1"), 8, ["ok", "worn"])
        np.testing.assert_allclose(windows, [axes, axes], atol=0.6)
    assert read(tmp_path / "1.mat", features=("run.acc.1",))[1] == [[axes[1].tolist()]]


def test_labels_times_and_targets_of_single_readings_are_no_channels(tmp_path):
    path, times = tmp_path / "log.npz", np.array([0, 1, 2, 13, 14, 15, 16, 17])
    np.savez(path, x=RAMP, y=-RAMP, z=2 * RAMP, time=times, label=[0] * 5 + [1] * 3)
    with pytest.raises(EdgeflError, match=r"several labels.*data\.window"):
        read(path)
    assert len(read(path, window=1)[0]) == 8
    samples, windows, labels = read(path, window=2)
    assert samples.columns == ("x", "y", "z") and labels == ["0", "0", "1"]
    assert [window[0] for window in windows] == [[0, 1], [3, 4], [5, 6]]
    samples = read(path, window=2, objective="regression", target=("z",))[0]
    assert samples.columns == ("x", "y") and samples.targets(slice(None)).tolist() == [[2], [8], [12]]


def test_arrays_without_y_take_the_label_of_their_name(tmp_path):
    for name in ("ok_7", "worn_8"):
        np.savez(tmp_path / name, x=np.ones((2, 3, 4)))
    samples, _, labels = read(tmp_path, file_names="{label}_{group}")
    assert (samples.shape, labels, samples.group_names) == ((3, 4), ["ok", "ok", "worn", "worn"], ("7", "8"))
    numbers = read(tmp_path, file_names="*_{label}", objective="regression")[0]
    assert numbers.targets(slice(None)).ravel().tolist() == [7, 7, 8, 8]


def test_a_few_missing_readings_are_left_out_and_break_windows(tmp_path, caplog):
    signal = np.arange(100.0)
    signal[2] = np.nan
    np.save(tmp_path / "ok.npy", signal)
    assert read(tmp_path, window=48, file_names="{label}")[1] == [[list(range(3, 51))], [list(range(51, 99))]]
    assert "reading 3 is not a number" in caplog.text


def test_what_is_no_signal_is_named_with_a_cure(tmp_path):
    np.savez(path := tmp_path / "ok.npz", fast=RAMP, slow=RAMP[:4])
    with pytest.raises(EdgeflError, match=r"several lengths.*data\.features"):
        read(path, labelled=False)
    assert read(path, labelled=False, features=("slow",))[1] == [[[0, 1, 2, 3]]]
    np.save(path := tmp_path / "ok.npy", np.ones((4, 3, 2)))
    with pytest.raises(EdgeflError, match=r"shape \[4, 3, 2\].*\.npz"):
        read(path)
    np.save(path, np.array([{}, {}]))
    with pytest.raises(EdgeflError, match="no plain array"):
        read(path)
    (path := tmp_path / "ok.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(512))
    with pytest.raises(EdgeflError, match="-v7"):
        read(path)


def test_only_matlab_files_need_scipy(tmp_path, monkeypatch):
    savemat(tmp_path / "a.mat", {"a": RAMP})
    np.save(tmp_path / "a.npy", RAMP)
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert read(tmp_path / "a.npy", labelled=False)[1] == [[RAMP.tolist()]]
    with pytest.raises(EdgeflError, match=r"\[matlab\] extra"):
        read(tmp_path / "a.mat")


@pytest.mark.parametrize("suffix", ["mat", "packed.mat", "npy"])
def test_file_that_is_cut_short_is_named(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"a.{suffix}", {"a": RAMP})
    whole = path.read_bytes()
    for length in range(0, len(whole) - 4, 5):
        path.write_bytes(whole[:length])
        with pytest.raises(EdgeflError, match=path.name):
            read(path, labelled=False)


def test_intervals_keep_their_place_when_readings_are_left_out(tmp_path):
    signal = np.arange(100.0)
    signal[[0, 10, 11, 12]] = np.nan
    np.savez(tmp_path / "run.npz", level=signal, fs=10)
    (tmp_path / "labels.csv").write_text("start,end,label\n0,4.95,ok\n5,10,worn\n")
    _, windows, labels = read(tmp_path / "run.npz", window=1, labels="labels.csv")
    assert np.ravel(windows)[np.array(labels) == "worn"].tolist() == list(range(50, 100))
