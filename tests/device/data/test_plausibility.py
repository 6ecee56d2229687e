import numpy as np
import pytest

from edgefl_device.data import ReaderSettings, from_arrays, read_samples
from edgefl_device.tasks.local import sound_parts

NEW = ReaderSettings(hold_out="sample")


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def kept(x, y=None, settings=NEW):
    train, _ = sound_parts(from_arrays(x, np.arange(len(x)) % 2 if y is None else y, settings=settings), settings)
    return train


@pytest.mark.parametrize(
    ("usual", "glitch", "count"),
    [
        ((20, 2), 4294967295, 1),
        ((20, 2), 65535, 1),
        ((20, 2), -9999, 200),
        ((20, 1), -127, 30),
        ((20, 2), 1234.5, 2),
        ((1013, 3), 0, 1),
        ((0, 0), 65535, 1),
        ((0, 1e-4), 0.5, 1),
        ((0, 1), 3e38, 1),
    ],
)
def test_value_far_outside_its_column_is_named_and_left_out(tmp_path, usual, glitch, count):
    x = usual[0] + usual[1] * noise(900)
    x[30 : 30 + 3 * count : 3] = glitch
    (tmp_path / "log.csv").write_text(
        "a,temp,label\n" + "".join(f"{i % 5},{v!r},{i % 2}\n" for i, v in enumerate(x.tolist()))
    )
    train, _ = sound_parts(read_samples(tmp_path / "log.csv", NEW), NEW)
    assert 'log.csv, row 32: "temp" is ' in train.notes[0] and "data.missing_values" in train.notes[1]
    assert len(train) == 900 - count and np.float32(glitch) not in train.batch(slice(None))[:, 1]


def test_glitches_of_two_sizes_at_both_ends_are_all_found():
    x = 20 + noise(500)
    x[:4] = -9999, 65535, 4294967295, -500
    assert kept(x).rows.tolist() == list(range(4, 500))


def test_glitch_in_a_window_a_log_or_a_target():
    windows, log, y = noise(100, 2, 8), noise(400, 2), noise(400)
    windows[7, 1, 3] = log[55, 1] = y[9] = 65535
    assert kept(windows).notes[0].startswith('x[7]: "channel 1" is 65535')
    train = kept(log, np.zeros(400), ReaderSettings(hold_out="sample", window=10, stride=5))
    assert set(range(0, 395, 5)) - set(train.rows.tolist()) == {50, 55}
    assert 9 not in kept(noise(400, 2), y, ReaderSettings(hold_out="sample", objective="regression")).rows


def test_run_of_version_1_is_told_but_keeps_its_samples():
    x = noise(100)
    x[3] = 65535
    train = kept(x, settings=ReaderSettings())
    assert len(train) == 100 and "65535" in train.notes[0]


RANDOM = np.random.default_rng(1)
SOUND = {
    "long tail": np.exp(1.5 * noise(5000)),
    "rain": np.where(RANDOM.random(2000) < 0.003, RANDOM.exponential(10, 2000), 0),
    "rare flag": np.arange(1000) == 7,
    "machine that is mostly off": np.where(np.arange(1000) < 100, 3000 + noise(1000), 0.01 * noise(1000)),
    "supply that is sometimes off": np.where(np.arange(1000) < 100, 0, 230 + noise(1000)),
    "two settings": np.where(np.arange(1000) < 5, 21.60, 21.61),
    "constant": np.full(100, 9999),
    "around a code": np.round(999 + 3 * noise(1000)),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_column_is_left_alone(name):
    train = kept(SOUND[name].astype(np.float32))
    assert (train.notes, len(train)) == ((), len(SOUND[name]))


def test_rare_class_may_lie_far_from_the_rest():
    y = np.arange(1000) < 6
    assert kept(noise(1000) + 500 * y, y).notes == ()
