"""Messages that hold many rows."""

import json

import numpy as np
import pytest
from hypothesis import given, strategies as st

from edgefl_device.data.faults import NoSamplesError
from tests.support.messages import START, few, from_file, from_growing_log, from_topic, keys, rows_of, topic_feed

MS = 1000 * START


def batch(number, size=16, **more):
    x = list(range(number * size, (number + 1) * size))
    return {"ts": MS + 10 * size * number, "x": x, "y": [-value for value in x], **more}


def windows(starts, length):
    return [[[n, -n] for n in range(start, start + length)] for start in starts]


def timed(one):
    return zip(range(one["ts"], one["ts"] + 160, 10), one["x"], one["y"], strict=True)


SHAPES = {
    "arrays": lambda one: one,
    "with a rate and a counter": lambda one: {**one, "sample_rate": 100, "seq": one["x"][0], "n": 16},
    "an array of times": lambda one: {**one, "ts": [ts for ts, _, _ in timed(one)]},
    "a list of objects": lambda one: {"samples": [{"ts": ts, "x": x, "y": y} for ts, x, y in timed(one)]},
    "objects without times": lambda one: {"ts": one["ts"], "samples": [{"x": x, "y": y} for _, x, y in timed(one)]},
    "an array of rows": lambda one: [{"ts": ts, "x": x, "y": y} for ts, x, y in timed(one)],
    "a list of lists": lambda one: {"ts": one["ts"], "columns": ["x", "y"], "data": [row[1:] for row in timed(one)]},
    "a list for each channel": lambda one: {"ts": one["ts"], "axes": ["x", "y"], "data": [one["x"], one["y"]]},
    "named arrays": lambda one: {"ts": one["ts"], "axes": [{"name": n, "values": one[n]} for n in "xy"]},
}


@pytest.mark.parametrize("features", [(), ("x", "y")])
@pytest.mark.parametrize("shape", SHAPES)
def test_arrays_are_rows_and_no_window_crosses_a_lost_message(tmp_path, shape, features):
    messages = [SHAPES[shape](batch(number)) for number in (0, 1, 2, 4, 5, 6, 7)]
    settings, data = keys(time="ts", window=24, features=features), "".join(json.dumps(m) + "\n" for m in messages)
    for samples in (
        from_file(tmp_path, messages, settings),
        from_growing_log(tmp_path, data.encode(), settings, 450),
        from_topic(tmp_path, messages, settings, step=1),
    ):
        assert (samples.columns, rows_of(samples)) == (("x", "y"), windows([0, 24, 64, 88], 24))


@few
@given(st.integers(13, 40), st.lists(st.floats(-0.15, 0.15), min_size=20, max_size=20), st.integers(1, 20))
def test_jitter_in_the_times_of_messages_neither_breaks_nor_reorders_rows(tmp_path, size, jitter, step):
    messages = [batch(number, size) for number in range(20)]
    for message, share in zip(messages, jitter, strict=True):
        message["ts"] += round(5 * size * share)
    samples = from_topic(tmp_path, messages, keys(time="ts", window=50), step=step)
    assert rows_of(samples) == windows(range(0, 20 * size - 49, 50), 50)


@pytest.mark.parametrize("step", [1, 100])
def test_a_message_that_is_repeated_or_late_counts_once_in_its_place(tmp_path, step):
    messages = [batch(number) for number in (0, 1, 2, 2, 3, 4, 6, 5, 7, 3, 8, 9)]
    assert rows_of(from_topic(tmp_path, messages, keys(time="ts", window=40), step=step)) == windows(
        [0, 40, 80, 120], 40
    )


def test_several_messages_to_each_second_of_a_coarse_clock_stay_in_order(tmp_path):
    messages = [{**batch(number, 25), "ts": START + number // 4} for number in range(24)]
    assert rows_of(from_file(tmp_path, messages, keys(time="ts", window=60))) == windows(range(0, 600, 60), 60)


def test_a_clock_that_is_set_back_mixes_no_rows(tmp_path):
    messages = [{**batch(number), "ts": MS + 160 * number - 250 * (number > 4)} for number in range(10)]
    assert rows_of(from_file(tmp_path, messages, keys(time="ts", window=32))) == windows([0, 32, 80, 112], 32)


@pytest.mark.parametrize(("more", "own"), [({"interval_ms": 10}, {}), ({"fs": 100}, {}), ({}, {"sample_rate": 100})])
def test_no_window_joins_two_bursts_of_a_known_rate(tmp_path, more, own):
    messages = [{**batch(number, **more), "ts": MS + 600_000 * number} for number in range(3)]
    assert rows_of(from_file(tmp_path, messages, keys(time="ts", window=10, **own))) == windows([0, 16, 32], 10)


def test_a_short_message_among_long_ones_is_rows_too(tmp_path):
    messages = [{"a": [0, 1]}, {"a": list(range(2, 22))}, {"a": [22]}, {"a": [23]}]
    assert np.ravel(rows_of(from_file(tmp_path, messages, keys(window=8)))).tolist() == list(range(24))


@pytest.mark.parametrize(
    ("length", "own", "columns"),
    [
        (3, {"window": 2}, ("acc.0", "acc.1", "acc.2")),
        (3, {"window": 2, "features": ["acc"]}, ("acc",)),
        (14, {"window": 2, "features": ["acc.0", "acc.13"]}, ("acc.0", "acc.13")),
        (14, {"window": 2, "version": 1}, tuple(f"acc.{n}" for n in range(14))),
        (14, {}, tuple(f"acc.{n}" for n in range(14))),
    ],
)
def test_a_vector_is_channels_and_the_job_has_the_last_word(tmp_path, length, own, columns):
    messages = [{"acc": np.random.default_rng(number).normal(size=length).tolist()} for number in range(4)]
    assert from_file(tmp_path, messages, keys(**own)).columns == columns


def test_a_short_array_is_rows_if_its_name_says_so(tmp_path):
    assert rows_of(from_file(tmp_path, [{"samples": [3, 1]}, {"samples": [4, 1]}], keys(window=4))) == [
        [[3], [1], [4], [1]]
    ]


def test_a_label_beside_the_arrays_is_every_rows(tmp_path):
    messages = [batch(number, label="ab"[number // 2]) for number in range(4)]
    samples = from_file(tmp_path, messages, keys(objective="classification", time="ts", window=16))
    assert [samples.classes[label] for label in samples.labels] == [*"aabb"]


def test_arrays_of_two_rates_are_refused_with_a_cure_that_works(tmp_path):
    messages = [batch(number, sound=[0] * 80) for number in range(2)]
    with pytest.raises(NoSamplesError, match=r"differ in length.*data\.features"):
        from_file(tmp_path, messages, keys(time="ts", window=32))
    assert rows_of(from_file(tmp_path, messages, keys(time="ts", window=32, features=["x", "y"]))) == windows([0], 32)


def test_an_array_without_names_is_refused_with_a_cure_that_works(tmp_path):
    with pytest.raises(NoSamplesError, match=r"data\.header"):
        topic_feed(tmp_path, [[0, 0], [[1, -1], [2, -2]]], keys()).refresh(keys())
    assert rows_of(from_topic(tmp_path, [[0, 0], [[1, -1], [2, -2]]], keys(header=["x", "y"]))) == windows([0], 3)[0]
