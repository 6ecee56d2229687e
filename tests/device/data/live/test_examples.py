"""Bounded memory does not forget a rare class."""

import os

import numpy as np
import pytest
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier

from edgefl_device.data import ReaderSettings, Samples
from edgefl_device.data.live import holdings
from edgefl_device.data.live.examples import plain_herding
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.data.live.pool import Pool
from edgefl_device.engines.native.herding import NativeHerding
from edgefl_kernels.training.cpu import runnable_cpus

NAMES = ("rare", "idle", "run")
CENTRES = np.array([[0, 4], [0, 0], [4, 0]])


def stream(count, seed=0):
    """The first hundredth is rare."""
    random = np.random.default_rng(seed)
    labels = np.where(np.arange(count) < count // 100, 0, random.integers(1, 3, count))
    return (CENTRES[labels] + random.normal(size=(count, 2))).astype(np.float32), labels


def text(x, labels):
    return "".join(f"{a:.3f},{b:.3f},{NAMES[label]}\n" for (a, b), label in zip(x.tolist(), labels, strict=True))


def pool_of(x, labels, keep, edges):
    pieces = [
        Samples(values=x[some], rows=np.arange(len(some)), labels=labels[some], classes=NAMES)
        for some in np.split(np.arange(len(x)), edges)
    ]
    pool = Pool(pieces[0], keep, plain_herding)
    assert all(map(pool.add, pieces[1:]))
    return pool


@pytest.mark.skipif(not runnable_cpus(), reason="needs the native engine")
@pytest.mark.parametrize("shape", [(1, 1), (37, 5), (200, 24)])
def test_the_kernel_and_numpy_pick_by_the_definition(shape):
    vectors = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    vectors -= vectors.mean(axis=0)
    total, left, expected = np.zeros(shape[1]), list(range(shape[0])), []
    for _ in range(min(shape[0], 30)):
        expected.append(left.pop(np.linalg.norm(total + vectors[left], axis=1).argmin()))
        total += vectors[expected[-1]]
    native = NativeHerding(runnable_cpus()[0])
    assert native(vectors, len(expected)).tolist() == plain_herding(vectors, len(expected)).tolist() == expected
    assert native._machine


def test_examples_have_their_classs_mean_and_spread_better_than_a_draw_and_do_not_depend_on_the_pieces():
    x, labels = stream(30_000)
    pool, random = pool_of(x, labels, 500, np.arange(700, len(x), 700)), np.random.default_rng(1)
    held, rare = pool.samples.batch(slice(None)), x[labels == 0]
    np.testing.assert_array_equal(held, pool_of(x, labels, 500, [1, 2, 20_001]).samples.batch(slice(None)))
    examples = held[pool.samples.labels == 0]

    def error(some):
        return np.abs(some.mean(axis=0) - rare.mean(axis=0)).sum() + np.abs(some.std(axis=0) - rare.std(axis=0)).sum()

    assert len(examples) == 32 and len(held) == 532 and len(pool.all.values) < 550 + 3 * (32 + 256)
    assert error(examples) < np.median([error(random.choice(rare, 32, replace=False)) for _ in range(50)]) / 2


def test_examples_cover_a_long_class_from_its_start_to_its_end():
    labels = np.repeat([0, 1], [3000, 600])
    x = np.column_stack([np.arange(3600), np.random.default_rng(0).normal(size=3600)]).astype(np.float32)
    samples = pool_of(x, labels, 500, [1800]).samples
    assert np.histogram(samples.batch(slice(None))[samples.labels == 0, 0], 3, (0, 3000))[0].min() >= 5


@pytest.mark.parametrize("source", ["file", "folder"])
def test_an_endless_job_reads_a_long_log_in_bounded_memory_and_still_knows_its_first_class(
    tmp_path, monkeypatch, source
):
    monkeypatch.setattr(holdings, "ENDLESS_SAMPLES", 2000)
    for module in ("path_watch", "folder_watch"):
        monkeypatch.setattr(f"edgefl_device.data.live.{module}.PIECE_BYTES", 30_000)
    (folder := tmp_path / "logs").mkdir()
    x, labels = stream(40_000)
    for number, some in enumerate(np.split(np.arange(len(x)), 1 if source == "file" else 10)):
        (path := folder / f"{number}.csv").write_text("a,b,label\n" + text(x[some], labels[some]))
        os.utime(path, (number, number))

    def held():
        feed = file_feed(path if source == "file" else folder, state=tmp_path / "state")
        feed.begin(1, endless=True)
        return feed.refresh(ReaderSettings())

    samples = held()
    assert len(samples) == 2000 + 32 and len(samples.values) < 3500
    assert "38,000 samples left before a round used them" in samples.notes[0]
    if source == "folder":
        (folder / "0.csv").unlink()
    again = held()
    known = KNeighborsClassifier().fit(again.batch(slice(None)), np.array(again.classes)[again.labels])
    assert np.mean(known.predict(CENTRES[0] + np.random.default_rng(1).normal(size=(500, 2))) == "rare") > 0.85


def test_pictures_are_read_a_few_at_a_time_and_the_oldest_class_keeps_examples(tmp_path, monkeypatch):
    monkeypatch.setattr("edgefl_device.data.live.folder_watch.PIECE_BYTES", 1000)
    for number in range(60):
        (path := tmp_path / ("rare" if number < 4 else "usual") / f"{number}.png").parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4), number).save(path)
        os.utime(path, (number, number))
    (tmp_path / "notes.txt").write_text("Nothing to report.")
    samples = file_feed(tmp_path).refresh(ReaderSettings(keep=10))
    assert samples.stored(slice(None))[:, 0, 0, 0].tolist() == [*range(4), *range(50, 60)]
    assert samples.place(samples.rows[3]) == str(tmp_path / "rare/3.png") and "notes.txt" in samples.notes[0]


def test_a_class_that_is_corrected_leaves_no_examples(tmp_path):
    x, labels = stream(3000)
    (log := tmp_path / "log.csv").write_text(whole := "a,b,label\n" + text(x, labels))
    feed, settings = file_feed(log), ReaderSettings(keep=200)
    assert "rare" in feed.refresh(settings).classes
    log.write_text(whole.replace("rare", "idle"))
    assert feed.refresh(settings).classes == ("idle", "run")


def test_a_log_that_is_trimmed_from_its_start_keeps_examples_of_what_it_lost(tmp_path):
    x, labels = stream(3000)
    (log := tmp_path / "log.csv").write_text("a,b,label\n" + text(x, labels))
    feed, settings = file_feed(log), ReaderSettings(keep=200)
    feed.refresh(settings)
    log.write_text("a,b,label\n" + text(x[2820:], labels[2820:]))
    samples = feed.refresh(settings)
    assert np.count_nonzero(samples.labels == samples.classes.index("rare")) == 30


def test_rows_without_a_label_do_not_pile_up(tmp_path):
    (log := tmp_path / "log.csv").write_text("a,label\n")
    feed, settings = file_feed(log), ReaderSettings(keep=100, min_samples=1)
    for start in range(0, 4000, 200):
        with log.open("a") as file:
            file.write(f"{start},x\n" + "0.5,\n" * 199)
        samples = feed.refresh(settings)
    assert len(samples) == 20 and len(samples.values) < 800
