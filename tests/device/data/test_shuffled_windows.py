"""Windows that were cut with an overlap stay on one side, in whatever order they were saved."""

import numpy as np
import pytest

from edgefl.commands.split import write_split
from edgefl.job import load_job
from edgefl.simulation.partition import partition
from edgefl.strategies.registry import build_strategy
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, TrainedSet, from_arrays, hold_out, read_samples
from edgefl_device.data.steps.array_order import order_of

LENGTH = 16
LOG = np.random.default_rng(0).permutation(6000).reshape(2, 3000).astype(np.float32)  # no value twice


def cut(starts):
    return np.stack([LOG[:, start : start + LENGTH] for start in starts]), starts // 500 % 2


def shuffled(stride, seed=0):
    return np.random.default_rng(seed).permutation(np.arange(0, 3000 - LENGTH, stride))


def readings(*parts):
    return {value for part in parts for value in part.batch(slice(None)).ravel().tolist()}


LAYOUTS = {
    "channels first": lambda x: x,
    "channels last": lambda x: x.swapaxes(1, 2),
    "one channel": lambda x: x[:, 0],
    "flattened by row": lambda x: x.swapaxes(1, 2).reshape(len(x), -1),
}
STARTS = {"by half": shuffled(8), "closely": shuffled(2), "some, at random": shuffled(1)[:600]}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("starts", ["by half", "closely"])
def test_parts_share_no_reading(layout, starts):
    x, y = cut(STARTS[starts])
    train, validation = hold_out(from_arrays(LAYOUTS[layout](x), y), 0.2, 0, "sample")
    assert readings(train).isdisjoint(readings(validation))
    assert len(validation) > 0.18 * len(y) and len(train) > 0.7 * len(y) and set(validation.labels) == {0, 1}


def test_each_window_is_put_where_it_lay():
    starts = STARTS["some, at random"]
    order, by_time = order_of(cut(starts)[0]), np.argsort(starts)
    true, found = np.diff(starts[by_time]), np.diff(order.starts[by_time])
    near = true <= LENGTH * 3 // 4
    np.testing.assert_array_equal(found[near], true[near])
    assert (np.abs(found[~near]) >= LENGTH).all()


def test_shuffling_again_moves_no_window_and_ordered_runs_keep_their_order():
    starts = np.concatenate([np.arange(first, first + 40, 4) for first in range(0, 2900, 100)])

    def validated(starts):
        return sorted(starts[hold_out(from_arrays(cut(starts)[0], starts * 0), 0.2, 0, "sample")[1].rows])

    assert validated(starts) == starts[-58:].tolist()
    once, again = (np.random.default_rng(seed).permutation(starts) for seed in (1, 2))
    assert validated(once) == validated(again)


def test_window_key_does_not_make_shuffled_windows_ordered():
    samples = from_arrays(*cut(shuffled(4)), settings=ReaderSettings(window=LENGTH, stride=4, hold_out="sample"))
    train, validation = hold_out(samples, 0.2, 0, "sample")
    assert len(validation) > 100 and readings(train).isdisjoint(readings(validation))


def test_growing_data_never_validates_on_what_it_trained_on():
    starts, ever, trained = (
        np.concatenate([np.sort(part)[::-1] for part in np.split(np.arange(0, 2400, 4), 6)]),
        set(),
        TrainedSet(),
    )
    for count in range(100, 601, 100):
        train, validation = hold_out(from_arrays(*cut(starts[:count])), 0.2, 0, "sample", trained)
        ever |= readings(train)
        assert len(validation) and ever.isdisjoint(readings(validation))


@pytest.mark.parametrize("levels", [2, 5, 30, 100, 10**6])
@pytest.mark.parametrize("shape", [(4,), (10,), (3, 8), (12, 12)])
def test_separate_samples_are_not_taken_for_windows(levels, shape):
    assert order_of(np.random.default_rng(levels).integers(levels, size=(3000, *shape))) is None


def test_periodic_signal_has_an_order():
    signal = np.tile(LOG[0, :40], 3)
    order = order_of(np.stack([signal[start : start + LENGTH] for start in range(0, 40, 4)]))
    assert np.diff(order.starts).tolist() == [4] * 9


def dealt(folder, tables=(), **keys):
    job = load_job({"data": {"source": str(folder), **keys.pop("data", {})}, "split": keys, **dict(tables)})
    return partition(job, build_strategy(job))


@pytest.mark.parametrize("kind", ["iid", "dirichlet", "group", "files"])
def test_no_simulated_device_validates_on_what_another_trains_on(tmp_path, kind):
    x, y = cut(shuffled(4))
    for device in range(3):
        np.savez(tmp_path / f"{device}.npz", x=x[device::3], y=y[device::3], group=np.full(len(y[device::3]), device))
    fleet = dealt(tmp_path, kind=kind, **({} if kind in ("group", "files") else {"devices": 3}))
    parts = [hold_out(fleet.train.subset(own), 0.2, 0, "sample") for own in fleet.split.devices.values()]
    train, validation = (readings(*side) for side in zip(*parts, strict=True))
    assert len(validation) > 1000 and train.isdisjoint(validation)


def test_a_shared_set_overlaps_no_validation_window(tmp_path):
    x, _ = cut(starts := shuffled(4))
    np.savez(tmp_path / "all.npz", x=x, y=starts // 250 % 2)
    fleet = dealt(tmp_path / "all.npz", {"strategy": {"name": "sharing"}}, devices=2)
    held = [hold_out(fleet.train.subset(own), 0.2, 0, "sample")[1] for own in fleet.split.devices.values()]
    assert len(fleet.shared) > 20 and readings(fleet.shared).isdisjoint(readings(*held))


def test_groups_that_follow_each_other_each_keep_their_own_newest(tmp_path):
    x, _ = cut(np.arange(0, 2400, 8))
    np.savez(tmp_path / "all.npz", x=x, y=np.arange(300) // 25 % 2, group=np.arange(300) // 100)
    fleet = dealt(tmp_path / "all.npz", kind="group")
    assert [len(hold_out(fleet.train.subset(own), 0.2, 0, "sample")[1]) for own in fleet.split.devices.values()] == [
        20
    ] * 3


def test_split_tells_each_device_where_its_windows_lay(tmp_path):
    x, y = cut(starts := shuffled(8))
    np.savez(tmp_path / "all.npz", x=x, y=y)
    files = write_split({"data": {"source": str(tmp_path / "all.npz")}, "split": {"devices": 5}}, tmp_path / "parts")
    samples, lay = read_samples(files["device-0"], ReaderSettings()), dict(zip(x[:, 0, 0], starts, strict=True))
    assert samples.spans()[0].tolist() == [lay[first] for first in samples.values[:, 0, 0]]


def divided(path, stride):
    x, y = cut(shuffled(stride))
    held = len(y) // 5
    np.savez(path, x_train=x[held:], y_train=y[held:], x_test=x[:held], y_test=y[:held])
    return held


def test_training_windows_that_overlap_the_test_part_are_left_out(tmp_path, caplog):
    held = divided(tmp_path / "all.npz", 8)
    fleet = dealt(tmp_path / "all.npz", devices=2)
    assert len(fleet.test) == held < len(fleet.train) / 2 and readings(fleet.train).isdisjoint(readings(fleet.test))
    assert "share readings with test windows, and are left out" in caplog.text


def test_test_part_that_overlaps_nearly_all_is_refused(tmp_path):
    divided(tmp_path / "all.npz", 2)
    with pytest.raises(EdgeflError, match=r"share readings with test windows.*data\.test = false"):
        dealt(tmp_path / "all.npz", devices=2)
    assert dealt(tmp_path / "all.npz", devices=2, data={"test": False}).test is None
