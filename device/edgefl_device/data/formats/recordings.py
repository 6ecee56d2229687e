"""Recordings at a stated rate: WAV files, and Edge Impulse's JSON. Each is one sample, or a log to cut."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code
from edgefl_device.data.faults import DamagedError, Drops, NoSamplesError, note
from edgefl_device.data.logs import Log
from edgefl_device.data.names import listed, name_key, tidy
from edgefl_device.data.samples import LARGEST, Samples
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.steps.combine import check_rates
from edgefl_device.data.steps.file_names import label_of, named_samples


def read_recording(path: Path, settings: ReaderSettings) -> Log:
    """Without labels."""
    values, names, rate = (_read_wav if path.suffix.lower() == ".wav" else _read_edge_impulse)(path, settings)
    if not values.size:
        raise NoSamplesError(f"{path} holds no readings.")
    if not np.abs(values).max() <= LARGEST:
        raise DamagedError(f"{path}: reading {np.argmin((np.abs(values) <= LARGEST).all(axis=1)) + 1} is not a number")
    if settings.sample_rate and rate and rate != settings.sample_rate:
        count = max(1, round(len(values) * settings.sample_rate / rate))
        settings.check_size(path, 4 * count * values.shape[1])
        values, rate = _resampled(values, count), settings.sample_rate
    if not names:  # the rate is part of the name, so that no other device or model takes it for another
        channels = [f" {number + 1}" for number in range(values.shape[1])] if values.shape[1] > 1 else [""]
        names = [f"sound{channel} at {rate:g} Hz" for channel in channels]
    else:
        values, names = _chosen(path, values, names, settings)
    return Log(
        path=path,
        columns=tuple(names),
        values=values.astype(np.float32, copy=False),
        labels=np.full(len(values), -1, dtype=np.int16),
        breaks=np.zeros(len(values), dtype=bool),
        timed=True,
        rate=rate,
    )


def read_clips(folder: Path, files: Sequence[Path], settings: ReaderSettings, *, labelled: bool) -> Samples:
    """[channels, length] for each file: its start, padded with zeros to the length of `data.shape`."""
    drops, first, longer = Drops(folder, settings, "file"), None, 0
    kept: list[Path] = []
    for path in files:
        try:
            log = read_recording(path, settings)
        except (DamagedError, NoSamplesError) as error:
            drops.add(str(error).rstrip("."), "Remove it")
            continue
        if first is None:
            first, length = log, settings.shape[-1] if settings.shape else len(log)
            settings.check_size(folder, 4 * len(files) * len(log.columns) * length)
            values = np.zeros((len(files), len(log.columns), length), dtype=np.float32)
        _check_alike(log, first, settings)
        order = [list(map(name_key, log.columns)).index(name_key(name)) for name in first.columns]
        values[len(kept), :, : len(log)] = log.values[:length, order].T
        kept.append(path)
        longer += len(log) > length
    drops.report(kept=len(kept))
    assert first is not None
    if longer:
        words = f"{folder}: kept only the first {length:,} readings (data.shape) of {longer:,} of {len(kept):,} files."
        note(Code.OTHER, words, minor=longer <= 0.1 * len(kept))
    names = [label_of(path, folder, settings, labelled=labelled) for path in kept]
    samples = named_samples(values[: len(kept)], kept, names, settings, labelled=labelled)
    return replace(samples, columns=first.columns, rate=first.rate)


def _check_alike(log: Log, first: Log, settings: ReaderSettings) -> None:
    check_rates(log.path, log.rate, first.path, first.rate)
    if not set(map(name_key, first.columns)) <= set(map(name_key, log.columns)):
        raise EdgeflError(
            f"{log.path} has {listed(log.columns)}, but {first.path} has {listed(first.columns)}. Name the channels "
            "that all have in data.features, or mix sound to one with data.shape = [1, LENGTH]."
        )
    if not settings.shape and len(log) != len(first):
        raise EdgeflError(
            f"{log.path} has {len(log):,} readings, but {first.path} has {len(first):,}. Pad or cut each to one length "
            f"with data.shape = [{len(first.columns)}, {max(len(log), len(first))}], or cut windows with data.window."
        )


def _read_wav(path: Path, settings: ReaderSettings) -> tuple[NDArray[Any], list[str], float]:
    """From −1 to 1."""
    import soundfile

    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            settings.check_size(path, 4 * file.frames * file.channels)
            values, rate = file.read(dtype="float32", always_2d=True), file.samplerate
    except soundfile.SoundFileError as error:
        raise DamagedError(f"{path} cannot be read as a WAV file") from error
    mono = settings.shape[:-1] in ((1,), ()) and bool(settings.shape)
    return values.mean(axis=1, keepdims=True) if mono else values, [], rate


def _read_edge_impulse(path: Path, settings: ReaderSettings) -> tuple[NDArray[Any], list[str], float]:
    settings.check_size(path, path.stat().st_size)
    try:
        payload = json.loads(path.read_bytes())["payload"]
        names = [tidy(sensor["name"]) for sensor in payload["sensors"]]
        values = np.array(payload["values"], dtype=np.float64)
        interval = float(payload["interval_ms"])
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError) as error:
        raise DamagedError(
            f"{path} is neither JSON Lines nor Edge Impulse's JSON, with numbers in payload.values and "
            "payload.interval_ms, and names in payload.sensors"
        ) from error
    if not names or (values.size and values.shape[1:] not in ((len(names),), () if len(names) == 1 else None)):
        raise DamagedError(f"{path}: payload.values does not have a number for each of {listed(names)} in every row")
    values = values.reshape(-1, len(names))
    return values, names, 1000 / interval if interval > 0 else 0.0


def _chosen(
    path: Path, values: NDArray[Any], names: list[str], settings: ReaderSettings
) -> tuple[NDArray[Any], list[str]]:
    keys = list(map(name_key, names))
    wanted = settings.features or [name for name in names if name_key(name) not in map(name_key, settings.ignore)]
    if absent := [name for name in wanted if keys.count(name_key(name)) != 1]:
        raise EdgeflError(f"{path} does not have the sensor {listed(absent)} once; it has {listed(names)}.")
    order = [keys.index(name_key(name)) for name in wanted]
    return values[:, order], [names[index] for index in order]


def _resampled(values: NDArray[Any], count: int) -> NDArray[Any]:
    """By the Fourier method, which leaves out what the new rate cannot hold. Mirroring keeps the ends from ringing."""
    spectrum = np.fft.rfft(np.concatenate([values, values[::-1]]), axis=0)
    return np.fft.irfft(spectrum, 2 * count, axis=0)[:count] * (count / len(values))
