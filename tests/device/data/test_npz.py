import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, from_arrays, has_test_part, hold_out, read_samples, write_npz

X = np.arange(8, dtype=np.uint8).reshape(4, 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.npz"


@pytest.mark.parametrize(
    ("y", "classes", "expected", "labels"),
    [
        ([10, -3, 2, 10], None, ("-3", "2", "10"), [2, 0, 1, 2]),
        ([[1.0], [0.0], [1.0], [1.0]], None, ("0", "1"), [1, 0, 1, 1]),
        ([b"on", b"ON ", b"off", b"on"], None, ("off", "on"), [1, 1, 0, 1]),
        (np.array(["b", "a", "b", "b"], dtype=object), None, ("a", "b"), [1, 0, 1, 1]),
        ([2, 0, 2, 2], ["z", "y", "x"], ("z", "y", "x"), [2, 0, 2, 2]),
        (["X", "z", "x", "x"], ["z", "y", "x"], ("z", "y", "x"), [2, 0, 2, 2]),
    ],
)
def test_labels_are_names_or_any_integers(y, classes, expected, labels):
    samples = from_arrays(X, y, classes)
    assert (samples.classes, samples.labels.tolist()) == (expected, labels)
    assert samples.values is X


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": X, "y": [0] * 4}, 'must hold the arrays x and y.*"X"'),
        ({"x": X}, "must hold the arrays x and y"),
        ({"x": X, "y": [0] * 3}, "each of 4 samples"),
        ({"x": X, "y": np.eye(4)}, "one-hot"),
        ({"x": X, "y": [0, 0.5, 1, 1]}, r"y\[1\] is 0.5"),
        ({"x": X, "y": ["a", "b", " ", "a"]}, r"y\[2\] is empty"),
        ({"x": X, "y": [0, 1, 2, 1], "classes": ["a", "b"]}, "must index the 2 classes"),
        ({"x": X, "y": [0] * 4, "classes": ["a", "A"]}, "each class once"),
        ({"x": X, "y": [0] * 4, "columns": ["a"]}, "each of the 2 channels"),
        ({"x": X, "y": np.array([{}] * 4)}, "cannot load y"),
        ({"x": X[:0], "y": []}, "no samples"),
        ({"x": X.astype(str), "y": [0] * 4}, "real numbers"),
        *(({"x": np.where(X == 5, bad, 0), "y": [0] * 4}, r"x\[2, 1\] is") for bad in (np.nan, -np.inf, 1e39)),
        ({"x": np.where(X == 5, np.inf, 0).astype(np.float16), "y": [0] * 4}, r"x\[2, 1\] is inf"),
    ],
)
def test_bad_archive_is_explained(path, arrays, message):
    np.savez(path, **arrays)
    with pytest.raises(EdgeflError, match=rf"data\.npz.*{message}"):
        read_samples(path, ReaderSettings())


@pytest.mark.parametrize("kept_bytes", [0, 300])
def test_archive_cut_short_is_explained(path, kept_bytes):
    np.savez(path, x=X, y=[0] * 4)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(EdgeflError, match="cut short"):
        read_samples(path, ReaderSettings())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damaged_byte_gives_the_same_samples_or_a_clear_error(path, save):
    x = np.ones((2000, 2), dtype=np.float32)
    save(path, x=x, y=np.zeros(2000, dtype=np.uint8))
    sound = path.read_bytes()
    for position in (*range(0, 130, 3), *range(-130, 0)):
        damaged = bytearray(sound)
        damaged[position] ^= 0x61
        path.write_bytes(damaged)
        try:
            assert np.array_equal(read_samples(path, ReaderSettings()).values, x)
        except EdgeflError as error:
            assert "data.npz" in str(error)


def test_parts_have_their_own_arrays(path):
    np.savez(path, x_train=X, y_train=[0] * 4, group_train=[9, 10, 9, 9], day_train=[1] * 4, x_test=X[:1], y_test=[1])
    assert has_test_part(path)
    assert read_samples(path, ReaderSettings()).group_names == ("9", "10")
    assert read_samples(path, ReaderSettings(group="day")).group_names == ("1",)
    assert read_samples(path, ReaderSettings(), part="test").classes == ("1",)


def test_written_samples_read_back_the_same(path):
    np.savez(path, x=X, y=[1, 0, 1, 1], classes=["z", "a"], group=list("pqqp"), columns=["u", "v"])
    write_npz(path, read_samples(path, ReaderSettings()).subset(np.array([2, 1])))
    again = read_samples(path, ReaderSettings())
    assert (again.values.tolist(), again.values.dtype) == (X[[2, 1]].tolist(), np.uint8)
    assert (again.labels.tolist(), again.classes) == ([1, 0], ("z", "a"))
    assert (again.columns, again.group_names) == (("u", "v"), ("q",))


def test_shape_folds_flat_samples_but_never_moves_an_axis(path):
    np.savez(path, x=np.zeros((1, 12)), y=[0])
    assert read_samples(path, ReaderSettings(shape=(3, 2, 2))).shape == (3, 2, 2)
    np.savez(path, x=np.zeros((1, 2, 2, 3)), y=[0])
    assert read_samples(path, ReaderSettings(shape=(12,))).shape == (12,)
    with pytest.raises(EdgeflError, match=r"\[2, 2, 3\], but the model takes \[3, 2, 2\]"):
        read_samples(path, ReaderSettings(shape=(3, 2, 2)))


def test_window_cuts_a_log(path):
    np.savez(path, x=X, y=[0, 0, 0, 1])
    samples = read_samples(path, ReaderSettings(window=2, stride=1))
    assert samples.batch(slice(None)).tolist() == [X[0:2].T.tolist(), X[1:3].T.tolist()]


def test_window_and_stride_say_how_cut_windows_overlap(path):
    np.savez(path, x=np.zeros((10, 1, 6)), y=[0] * 10)
    train, validation = hold_out(read_samples(path, ReaderSettings(window=6, stride=2)), 0.2, seed=0)
    assert (train.rows.tolist(), validation.rows.tolist()) == ([0, 1, 2, 3, 4, 5], [8, 9])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_arrays_are_not_copied_and_the_limit_counts_them_unpacked(path, dtype):
    x = np.zeros((100, 80_000), dtype=dtype)
    np.savez_compressed(path, x=x, y=[0] * 100)
    tracemalloc.start()
    try:
        read_samples(path, ReaderSettings())
        assert tracemalloc.get_traced_memory()[1] < x.nbytes + 2_000_000
    finally:
        tracemalloc.stop()
    with pytest.raises(EdgeflError, match="max_megabytes"):
        read_samples(path, ReaderSettings(max_megabytes=1))


def test_other_formats_libraries_are_not_imported(path):
    np.savez(path, x=X, y=[0] * 4)
    code = (
        "import sys; from edgefl_device.data import *; read_samples(sys.argv[1], ReaderSettings());"
        "print({'edgefl_device.data.stream', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "set()\n"
