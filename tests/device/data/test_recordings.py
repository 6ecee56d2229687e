import json
import wave

import numpy as np
import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, has_test_part, read_samples, reorder_columns


def write_wav(path, signal, rate=8000, width=2):
    signal = np.asarray(signal, dtype=float).reshape(len(signal), -1)
    whole = np.round(signal * 2 ** (8 * width - 1)).astype("<i4") + (128 if width == 1 else 0)
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((signal.shape[1], width, rate, 0, "NONE", ""))
        file.writeframes(whole.reshape(-1, 1).view(np.uint8)[:, :width].tobytes())


def names(samples):
    return [samples.classes[label] for label in samples.labels]


def test_clips_of_any_depth_are_padded_or_cut_to_the_shape(tmp_path, caplog):
    write_wav(tmp_path / "no" / "1.wav", [0.5, -0.25], width=1)
    write_wav(tmp_path / "yes" / "2.WAV", [[0.5, 0], [0, -1], [0.25, 0.25], [0.5, 0.5]], width=3)
    samples = read_samples(tmp_path, ReaderSettings(shape=(1, 3)))
    assert (samples.values.tolist(), names(samples)) == ([[[0.5, -0.25, 0]], [[0.25, -0.5, 0.25]]], ["no", "yes"])
    assert "only the first 3 readings (data.shape) of 1 of 2 files" in caplog.text


def test_clips_need_labels_and_one_length(tmp_path):
    write_wav(tmp_path / "7_zoe_0.wav", [0.5] * 4)
    with pytest.raises(EdgeflError, match=r"has no label.*data\.file_names"):
        read_samples(tmp_path, ReaderSettings())
    write_wav(tmp_path / "3_bo_1.wav", [0.5] * 6)
    keys = {"file_names": "{label}_{group}_{take}.wav"}
    with pytest.raises(EdgeflError, match=r"data\.shape = \[1, 6\]"):
        read_samples(tmp_path, ReaderSettings(**keys))
    samples = read_samples(tmp_path, ReaderSettings(window=3, **keys))
    assert (samples.shape, names(samples), samples.group_names) == ((1, 3), ["3", "3", "7"], ("bo", "zoe"))


def test_another_rate_is_refused_or_resampled(tmp_path):
    def tones(rate, *frequencies):
        return sum(0.4 * np.cos(2 * np.pi * frequency * np.arange(rate // 10) / rate) for frequency in frequencies)

    write_wav(tmp_path / "a" / "1.wav", tones(8000, 100))
    write_wav(tmp_path / "b" / "1.wav", tones(16000, 100, 6000), rate=16000)
    for keys in ({"shape": (1, 800)}, {"window": 100}):
        with pytest.raises(EdgeflError, match=r"16000 readings a second.*data\.sample_rate"):
            read_samples(tmp_path, ReaderSettings(**keys))
    slow, fast = (read_samples(tmp_path / name / "1.wav", ReaderSettings(), labelled=False) for name in "ab")
    with pytest.raises(EdgeflError, match=r"data\.sample_rate"):
        reorder_columns(fast, slow.columns)
    both = read_samples(tmp_path, ReaderSettings(sample_rate=8000)).values
    np.testing.assert_allclose(both[1, 0, 50:-50], tones(8000, 100)[50:-50], atol=0.02)


def test_damaged_wav_is_refused_or_dropped_aloud(tmp_path, caplog):
    write_wav(tmp_path / "a" / "1.wav", [0.5] * 4)
    (tmp_path / "a" / "2.wav").write_bytes(b"RIFF")
    with pytest.raises(EdgeflError, match=r"2\.wav cannot be read"):
        read_samples(tmp_path, ReaderSettings())
    for window in (0, 4):
        caplog.clear()
        assert len(read_samples(tmp_path, ReaderSettings(missing="drop", window=window))) == 1
        assert "2.wav cannot be read" in caplog.text


def write_export(path, sensors, values, interval=16, indent=None):
    payload = {"interval_ms": interval, "sensors": [{"name": name, "units": "g"} for name in sensors], "values": values}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"protected": {"ver": "v1"}, "signature": "0", "payload": payload}, indent=indent))


def test_edge_impulse_export(tmp_path, caplog):
    write_export(tmp_path / "training" / "wave.1.json.ingestion-5.json", "xy", [[1, 10], [2, 20], [3, 30]])
    write_export(tmp_path / "training" / "idle.json", "yx", [[40, 4], [50, 5]], indent=2)
    write_export(tmp_path / "testing" / "wave.2.json", "xy", [[6, 60], [7, 70]])
    (tmp_path / "training" / "info.labels").write_text("{}")
    settings = ReaderSettings(window=2, stride=1, features=("x", "y"))
    samples = read_samples(tmp_path, settings)
    assert samples.batch(slice(None))[:, 0].tolist() == [[4, 5], [1, 2], [2, 3]]
    assert names(samples) == ["idle", "wave", "wave"] and not caplog.messages
    assert has_test_part(tmp_path) and len(read_samples(tmp_path, settings, part="test")) == 1
    assert read_samples(tmp_path, ReaderSettings(shape=(2, 3))).values[:, 1].tolist() == [[4, 5, 0], [1, 2, 3]]


@pytest.mark.parametrize(
    ("values", "message"),
    [([[1, 2], [3]], "not in Edge Impulse's format"), ([1, 2], "each of"), ([[1, None]], "reading 1")],
)
def test_bad_edge_impulse_file_is_named(tmp_path, values, message):
    write_export(tmp_path / "a.1.json", "xy", values)
    with pytest.raises(EdgeflError, match=message):
        read_samples(tmp_path / "a.1.json", ReaderSettings(window=1))
