import os
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_samples
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.data.tables.table import Table

HEADER, PLAIN = "a,b,label\n", ReaderSettings()


def rows(start, stop, label="x"):
    return "".join(f"{n},{n % 7}.5,{label}\n" for n in range(start, stop))


def append(path, text):
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


def held(feed, settings=PLAIN):
    return feed.refresh(settings).batch(slice(None))[:, 0].astype(int).tolist()


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text(HEADER + rows(0, 50))
    return tmp_path / "log.csv"


def contents(samples):
    """Each sample's values and what it should give, in an order that does not depend on how they were read."""
    names = [samples.classes[label] if label >= 0 else "" for label in samples.labels]
    targets = samples.targets(slice(None)) if samples.answers is not None else np.zeros((len(samples), 0))
    return sorted(zip(map(bytes, samples.batch(slice(None))), names, map(bytes, targets), strict=True))


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"window": 5},
        {"window": 6, "stride": 2, "encoding": "utf-16"},
        {"window": 3, "stride": 7},
        {"window": 6, "stride": 4, "window_label": "majority"},
        {"window": 4, "stride": 3, "group": "unit"},
        {"window": 5, "stride": 2, "objective": "anomaly", "normal": ("idle",)},
        {"window": 5, "stride": 3, "objective": "regression", "target": ("b",), "features": ("a",)},
        {"window": 5, "stride": 2, "objective": "forecast", "horizon": 3, "target": ("b",)},
    ],
    ids=str,
)
def test_a_log_written_in_any_pieces_gives_the_samples_of_the_whole(tmp_path, keys):
    settings = ReaderSettings(**{"time": "t", "features": ("a", "b")} | keys)
    for seed in range(2):
        random, path = np.random.default_rng(seed), tmp_path / f"{seed}.csv"
        times = np.cumsum(np.where(random.random(400) < 0.02 * (np.arange(400) > 40), 500, 1))
        labels = np.array(["idle", "café", "run"])[np.cumsum(random.random(400) < 0.04) % 3]
        cells = zip(times, random.normal(size=400), random.normal(size=400), labels, strict=True)
        lines = [f"{t},{a:.4f},{b:.4f},{n % 3},{label}" for n, (t, a, b, label) in enumerate(cells)]
        text = ["\n", "\r\n"][seed % 2].join(["t,a,b,unit,label", *lines, ""]).encode(settings.encoding)
        cuts = [0, *np.sort(random.integers(len(text) // 10, len(text), 120)), len(text)]
        feed = file_feed(path)
        for start, end in pairwise(cuts):
            append(path, text[start:end])
            samples = feed.refresh(settings)
        assert contents(samples) == contents(read_samples(path, settings))


def test_only_the_added_lines_are_parsed_and_an_unchanged_file_costs_nothing(log, monkeypatch):
    feed, parsed, read = file_feed(log), [], Table.read
    first = feed.refresh(PLAIN)
    monkeypatch.setattr(Table, "read", lambda table, rows, end: read(table, parsed.extend(rows) or parsed, end))
    assert feed.refresh(PLAIN) is first
    append(log, rows(50, 53, "new"))
    assert held(feed) == list(range(53))
    assert [number for number, _ in parsed] == [52, 53, 54]
    assert (len(first), feed.refresh(PLAIN).classes) == (50, ("x", "new"))


def test_a_half_written_line_waits_for_its_end(log):
    feed = file_feed(log)
    held(feed)
    append(log, "50,1.5,x")
    assert held(feed) == list(range(50))
    append(log, "y\n")
    assert feed.refresh(PLAIN).classes == ("x", "xy")


def test_a_last_line_that_was_taken_for_whole_is_put_right(tmp_path):
    (log := tmp_path / "log.csv").write_text("label,a\nx,1\nx,2")
    feed = file_feed(log)
    assert held(feed) == [1, 2]
    append(log, "5\nx,3")
    assert held(feed) == [1, 25]


def test_a_word_in_the_first_row_does_not_cost_a_column_for_good(tmp_path):
    (log := tmp_path / "log.csv").write_text(HEADER + "warming up,1,x\n")
    feed, settings = file_feed(log), ReaderSettings(missing="drop")
    assert feed.refresh(settings).columns == ("b",)
    append(log, rows(0, 20))
    assert feed.refresh(settings).columns == ("a", "b")


def test_a_spreadsheet_is_read_as_any_reader_would(tmp_path):
    (log := tmp_path / "log.csv").write_text("\ufefflabel;a\n" + "x;1,5\ny;2,5\n" * 10 + "Total;40\n")
    assert contents(file_feed(log).refresh(PLAIN)) == contents(read_samples(log, PLAIN))


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("how", ["rename", "copy and truncate"])
def test_rotation_loses_no_row(log, how, header):
    feed = file_feed(log)
    held(feed)
    append(log, rows(50, 60))
    if how == "rename":
        log.rename(log.with_name("log.csv.1"))
        assert held(feed) == list(range(50))
    else:
        log.with_name("log.csv.1").write_bytes(log.read_bytes())
    log.write_text(header)
    assert held(feed) == list(range(60))
    append(log, rows(60, 200))
    assert held(feed) == list(range(200))


def test_a_file_that_is_truncated_and_outgrows_itself_between_rounds_is_read_from_its_start(log):
    feed = file_feed(log)
    held(feed)
    log.write_text(HEADER + rows(1000, 1100))
    assert held(feed) == [*range(50), *range(1000, 1100)]


@pytest.mark.parametrize("emptied_first", [False, True])
def test_rows_await_their_labels_and_count_once_when_the_file_is_saved_again(log, emptied_first):
    append(log, rows(50, 70, ""))
    feed = file_feed(log)
    assert held(feed) == list(range(50))
    if emptied_first:
        log.write_text("")
        held(feed)
    log.write_text(HEADER + rows(5, 50) + rows(50, 70, "y"))
    assert held(feed) == list(range(5, 70))


def test_a_folder_follows_new_renamed_and_deleted_files(log):
    feed, folder = file_feed(log.parent), log.parent
    held(feed)
    append(log, rows(50, 60))
    log.rename(folder / "log.csv.1")
    log.write_text("")
    assert held(feed) == list(range(60))
    append(log, "label,b,a\nz,0.5,60\n")
    (folder / "more.csv").write_text(HEADER + rows(61, 70))
    (folder / "notes.txt").write_text("Nothing to report.\n")
    assert held(feed) == list(range(70))
    (folder / "log.csv.1").unlink()
    assert feed.refresh(PLAIN).columns == ("b", "a")
    assert len(held(feed)) == 10


def test_new_pictures_are_taken_and_a_half_written_one_waits(tmp_path):
    def save(name, shade):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4), shade).save(tmp_path / name)

    save("dark/1.png", 0)
    feed = file_feed(tmp_path)
    feed.refresh(PLAIN)
    save("light/2.png", 255)
    assert feed.refresh(PLAIN).classes == ("dark", "light")
    (tmp_path / "dark/3.png").write_bytes(b"\x89PNG")
    assert len(feed.refresh(PLAIN)) == 2
    os.utime(tmp_path / "dark/3.png", (0, 0))
    with pytest.raises(EdgeflError, match=r"3\.png"):
        feed.refresh(PLAIN)
    save("dark/3.png", 9)
    assert len(feed.refresh(PLAIN)) == 3


def test_keep_bounds_what_is_held_to_the_newest_rows(log):
    append(log, rows(50, 1000))
    feed, settings = file_feed(log), ReaderSettings(keep=100)
    assert held(feed, settings) == list(range(900, 1000))
    for end in range(1007, 1500, 7):
        append(log, rows(end - 7, end))
        kept = held(feed, settings)
        assert 100 <= len(kept) <= 110 and kept == list(range(end - len(kept), end))
    samples = feed.refresh(settings)
    assert samples.place(samples.rows[0]) == f"{log}, row {kept[0] + 2}"


def test_keep_takes_a_folders_newest_files_whatever_their_names(log):
    log.with_name("log.csv.1").write_text(HEADER + rows(-50, 0))
    os.utime(log.with_name("log.csv.1"), (0, 0))
    assert held(file_feed(log.parent), ReaderSettings(keep=50)) == list(range(50))


def test_a_device_that_starts_with_no_data_waits_for_enough(tmp_path):
    (log := tmp_path / "log.csv").touch()
    feed = file_feed(log)
    for text, message in (
        ("", "no sample"),
        ("a,b,la", "no sample"),
        ("bel\n", "no sample"),
        (rows(0, 5), "5 of the 32"),
    ):
        append(log, text)
        with pytest.raises(NoSamplesError, match=message):
            feed.refresh(PLAIN)
    append(log, rows(5, 32))
    assert held(feed) == list(range(32))


def test_a_bad_row_is_named_until_it_is_mended_or_counted_if_it_may_be_dropped(log):
    strict, lenient, drop = file_feed(log), file_feed(log), ReaderSettings(missing="drop")
    error = ReaderSettings(missing="error")
    held(strict, error), held(lenient, drop)
    append(log, "oops,1.5,x\n" + rows(50, 55))
    for _ in range(2):
        with pytest.raises(EdgeflError, match='row 52: "a" is "oops"'):
            held(strict, error)
    assert held(lenient, drop) == list(range(55))
    assert lenient.news() == [f'Left out 1 of 56 rows. The first: {log}, row 52: "a" is "oops", not a number.']
    log.write_text(HEADER + rows(0, 55))
    assert held(strict, error) == list(range(55))
