import gzip
import json

import numpy as np
import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_parts, read_samples
from edgefl_device.data.sources.files import FileSource
from edgefl_device.data.stream import Stream

ALL = slice(None)
ROWS = [(row, round(np.sin(row), 3), round(9 + np.cos(row), 3), "ab"[row // 10]) for row in range(20)]
BODY = [",".join(map(str, row)) + "\n" for row in ROWS]
HEADER = "t,x,z,label\n"
CLEAN = HEADER + "".join(BODY)
JSON_LINES = "".join(json.dumps(dict(zip(("t", "x", "z", "label"), row, strict=True))) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(text, name="log.csv", *, labelled=True, **keys):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_samples(tmp_path / name, ReaderSettings(**{"time": "t", **keys}), labelled=labelled)

    return read


def names(samples):
    return "".join(samples.classes[label] for label in samples.labels)


def assert_clean(samples):
    np.testing.assert_array_equal(samples.batch(ALL), np.float32([row[1:3] for row in ROWS]))
    assert (samples.columns, names(samples)) == (("x", "z"), "a" * 10 + "b" * 10)


def between(lines):
    return HEADER + "".join(BODY[:12]) + lines + "".join(BODY[12:])


NAMED = {"header": ("t", "x", "z", "label")}
QUIET = {
    "no header": ("".join(BODY), "log.csv", NAMED),
    "no header, spaces": ("".join(BODY).replace(",", "  ").replace("\n", "  \n"), "log.txt", NAMED),
    "no header, a title": ("Pump 7\n" + "".join(BODY).replace(",", ";"), "log.csv", NAMED),
    "the header that the job gives too": (CLEAN, "log.csv", NAMED),
    "R": ('"t","x","z","label"\n' + "".join(f'"{row + 5}",{line}' for row, line in enumerate(BODY)), "log.csv", {}),
    "R, unquoted": ("x,z,t,label\n" + "".join(f"{t + 1},{x},{z},{t},{y}\n" for t, x, z, y in ROWS), "log.csv", {}),
    "gzip": (gzip.compress(CLEAN.encode()), "log.csv.gz", {}),
    "JSON Lines": (JSON_LINES, "log.jsonl", {}),
    "JSON Lines as a log": ("\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n").strip(), "mqtt.log", {}),
    "JSON Lines as .json": (JSON_LINES, "log.json", {}),
    "JSON Lines, gzipped": (gzip.compress(JSON_LINES.encode()), "log.ndjson.gz", {}),
    "long": (
        "t,name,v,label\n"
        + "".join(f"{row[0]},{c},{row[i]},{row[3]}\n" for i, c in ((2, "z"), (1, "x")) for row in ROWS),
        "log.csv",
        {"channel": "name", "value": "v"},
    ),
}


@pytest.mark.parametrize("form", QUIET)
def test_form_reads_as_the_clean_file_alone_and_in_a_folder(read, tmp_path, caplog, form):
    text, name, keys = QUIET[form]
    assert_clean(read(text, name, **keys))
    (tmp_path / "README.md").write_text("Pump logs, 2024\n")
    assert_clean(read_samples(tmp_path, ReaderSettings(time="t", **keys)))
    assert not caplog.messages


SWAPPED = [f"{y},{z},{t},{x},7\n" for t, x, z, y in ROWS]
ALOUD = {
    "units": (HEADER + "s,m/s²,1/min,\n" + "".join(BODY), "row 2: left out a row of units"),
    "dashes for units": (HEADER + "-,-,-,-\n" + "".join(BODY), "row 2: left out a row of units"),
    "a logger's four lines": (
        '"TOA5","site","CR1000","1","OS"\n' + HEADER + '"TS","g","g",""\n"","Avg","Avg","Smp"\n' + "".join(BODY),
        "row 3: left out 2 rows of units",
    ),
    "units after a restart": (between(HEADER + "s,g,g,-\n"), "row 15: left out a row of units"),
    "another header": (
        HEADER + "".join(BODY[:7]) + "label,Z,t,x,new\n" + "".join(SWAPPED[7:]),
        "row 9: another header",
    ),
    "total": (CLEAN + "Total,1.5,180,b\n", "row 22: left out a row that holds totals"),
    "total as the label": (CLEAN + "20,1.5,180,Total\n", "row 22: left out a row that holds totals"),
    "several summaries": (CLEAN + ",,,\nAverage,0.1,9,\nMax,1,10,\n", "row 23: left out 2 rows that hold totals"),
    "subtotal": (between("Subtotal,1.5,108,b\n"), "row 14: left out a row that holds totals"),
    "bare sums": (CLEAN + f"20,{sum(r[1] for r in ROWS):.3f},{sum(r[2] for r in ROWS):.3f},b\n", "row 22: left out a"),
    "NULs first": ("\0\0" + CLEAN, "row 1: passed over NUL bytes"),
    "NULs between": (between("11,0." + "\0" * 1_400_000 + "5,9,b\n"), "row 14: left out a line with NUL bytes"),
    "NULs last": (CLEAN + "\0" * 4096, "row 22: the last line is cut short"),
}


@pytest.mark.parametrize("missing", ["error", "fill"])
@pytest.mark.parametrize("window", [0, 1])
@pytest.mark.parametrize("form", ALOUD)
def test_row_that_is_no_reading_is_left_out_aloud(read, caplog, form, window, missing):
    text, warning = ALOUD[form]
    samples = read(text, window=window, missing=missing)
    np.testing.assert_array_equal(samples.batch(ALL).reshape(-1, 2), np.float32([row[1:3] for row in ROWS]))
    assert names(samples) == "a" * 10 + "b" * 10
    assert warning in caplog.text and samples.notes == tuple(caplog.messages)


def test_class_named_like_a_summary_is_kept(read):
    text = "t,x,label\n" + "".join(f"{row},{row % 3},{('good', 'average')[row > 25]}\n" for row in range(30))
    assert len(read(text)) == 30


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (between("t,x,y,label\n"), {}, r'row 14: a new header begins here, which does not name "z"'),
        ("t,x,label\n" + "".join(f"{10 * row},1,2,a\n" for row in range(5)), {}, r"names 3 columns.*data\.header"),
        ("".join(BODY), {}, r"no header, name its columns in data\.header"),
        ("".join(BODY), {"header": ("t", "x", "label")}, r"has 4 columns, but data\.header names 3"),
        ("t\tx\tlabel\n0\t987\ta\n1\t1.234\ta\n2\t650\tb\n", {}, r'"1.234", where "\." could mark decimals or thou'),
        ("t,x,label\n0,,a\n1,,a\n", {"missing": "fill"}, '"x" holds no number'),
        ("t,name,v,label\n0,x,1,a\n", {"channel": "name", "value": "v", "features": ("y",)}, 'no row has "y"'),
    ],
)
def test_fault_that_dropping_rows_would_hide_is_refused(read, text, keys, message):
    with pytest.raises(EdgeflError, match=message):
        read(text, **{"missing": "drop", **keys})


def test_packed_file_is_checked_as_it_unpacks(read):
    with pytest.raises(EdgeflError, match="max_megabytes"):
        read(gzip.compress((HEADER + f"0,1,2,{'a' * 5000}\n" * 500).encode()), "log.csv.gz", max_megabytes=1)
    with pytest.raises(EdgeflError, match="cut short"):
        read(gzip.compress(CLEAN.encode())[:-20], "log.csv.gz")


def test_missing_value_codes_are_refused_dropped_or_filled(read, caplog):
    text = "t,who,x,label\n0,p,-9999.0,a\n1,p,1,a\n1,q,5,a\n2,p,-9999,a\n2,q,ERR,a\n3,p,3,?\n"
    keys = {"missing_values": (-9999, "?"), "group": "who"}
    with pytest.raises(EdgeflError, match=r'row 2: "x" is "-9999.0", one of data\.missing_values.*"fill"'):
        read(text, **keys)
    assert read(text, missing="drop", **keys).batch(ALL).ravel().tolist() == [1, 5]
    assert "Left out 4 of 6 rows" in caplog.text
    assert read(text, missing="fill", **keys).batch(ALL).ravel().tolist() == [1, 5, 1, 5]


@pytest.mark.parametrize(
    ("header", "written", "time_format"),
    [
        ("day,Month,year,hour", "%d,%m,%Y,%H", ""),
        ("date,clock", "%Y-%m-%d,%H:%M", ""),
        ("date,clock", "%d/%m/%Y,%H.%M", "%d/%m/%Y %H.%M"),
        ("stamp", "%Y%m%d%H%M%S", ""),
    ],
)
def test_time_in_several_columns_or_run_together(read, header, written, time_format):
    moments = np.datetime64("2023-12-31T22", "h") + np.array([0, 1, 2, 3, 9, 10])
    text = f"{header},x,label\n" + "".join(f"{moment.item().strftime(written)},0,a\n" for moment in moments)
    samples = read(text, time=tuple(header.split(",")), time_format=time_format, window=2, stride=1)
    assert (samples.columns, samples.rows.tolist()) == (("x",), [0, 1, 2, 4])


def test_minutes_and_seconds_are_not_hours_and_minutes(read):
    text = "t,x,label\n" + "".join(f"{time},0,a\n" for time in ("23:59.0", "23:59.5", "24:00.0", "24:09.0"))
    assert read(text, window=2, stride=1).rows.tolist() == [0, 1]


LONG = {
    "one after another": [(t, name) for name in "pq" for t in range(30)],
    "in turns": [(t, name) for t in range(30) for name in "pq"],
    "at their own times": [(t, "pq"[t % 2]) for t in range(60)],
}


@pytest.mark.parametrize("order", LONG)
def test_long_table_that_is_read_as_one_channel_is_named(read, caplog, order):
    rows = "".join(f"{name},{20 + t % 3 if name == 'p' else 900 + t % 5},{t},a\n" for t, name in LONG[order])
    read("entity,state,t,label\n" + rows, features=("state",))
    assert 'set data.channel = "entity"' in caplog.text
    wide = read("entity,state,t,label\n" + rows, channel="entity", value="state", missing="fill")
    assert wide.columns == ("p", "q") and wide.values[:, 0].max() == 22 and wide.values[:, 1].min() == 900


def test_json_lines_with_nested_keys_and_a_bad_line(read, caplog):
    text = '{"t":0,"acc":{"x":1,"v":[2,3]},"on":true,"label":7}\n{"t":1,"acc"\n'
    text += '{"label":8,"on":false,"t":2,"acc":{"v":[5,6],"x":"4"}}\n'
    samples = read(text, missing="drop", features=("acc.x", "acc.v.1", "on"))
    assert (samples.values.tolist(), samples.classes) == ([[1, 3, 1], [4, 6, 0]], ("7", "8"))
    assert "row 2: it is no JSON object" in caplog.text


def test_names_of_files_give_labels_groups_and_the_test_part(tmp_path):
    for value, name in enumerate(["walk_zoe_1.txt", "sit_zoe_2.dat", "walk_bo_10.log"]):
        (tmp_path / name).write_text(f"x\n{value}\n")
    settings = ReaderSettings(file_names="{label}_{group}_*", test_files="*_10.*")
    train, test = (read_samples(tmp_path, settings, part=part) for part in ("train", "test"))
    assert (train.values.tolist(), names(train), train.group_names) == ([[1], [0]], "sitwalk", ("zoe",))
    assert (test.values.tolist(), test.group_names) == ([[2]], ("bo",))
    (tmp_path / "odd.csv").write_text("x\n1\n")
    with pytest.raises(EdgeflError, match=r"odd\.csv does not fit data\.file_names"):
        read_samples(tmp_path, settings)


def test_each_chosen_file_is_a_part_however_deep(tmp_path):
    for name in ("valve/0.csv", "valve/1.csv", "other/0.csv", "other/notes.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x,label\n1,a\n")
    assert read_parts(tmp_path, ReaderSettings(files="*/[0-9].csv")).group_names == ("other/0", "valve/0", "valve/1")


def test_labels_from_intervals(read, tmp_path, caplog):
    text = "t,x\n" + "".join(f"2024-01-01T10:0{row},{row}\n" for row in range(8))
    labels = tmp_path / "labels.csv"
    labels.write_text("Start;End;Label\n2024-01-01 10:03;2024-01-01 10:04;b\n2024-01-01 10:01;2024-01-01 10:03;a\n")
    samples = read(text, labels="labels.csv")
    assert (samples.batch(ALL).ravel().tolist(), names(samples)) == ([1, 2, 3, 4], "aabb")
    assert names(read_samples(tmp_path, ReaderSettings(time="t", labels="labels.csv", other_label="o"))) == "oaabbooo"
    assert read(text, labels="labels.csv", objective="anomaly").targets(ALL).ravel().tolist() == [
        0,
        1,
        1,
        1,
        1,
        0,
        0,
        0,
    ]
    labels.write_text("start,end,label\n0,5,a\n")
    read(text, labels="labels.csv", other_label="o")
    assert "in another unit" in caplog.text
    labels.write_text("start,end,label\n0,5,a\n3,9,b\n")
    with pytest.raises(EdgeflError, match='row 3: "b" starts before "a" has ended'):
        read(text, labels="labels.csv")


@pytest.mark.parametrize("form", ["no header", "JSON Lines", "R"])
@pytest.mark.parametrize("step", [1, 7])
def test_table_read_in_pieces_is_the_table_read_whole(form, step, tmp_path):
    text, _, keys = QUIET[form]
    lines = text.replace(str(ROWS[7][1]), '""').splitlines(keepends=True)
    (path := tmp_path / "log").touch()
    stream = Stream(FileSource(path, None), ReaderSettings(time="t", missing="fill", **keys), labelled=True, live=True)
    pieces = []
    for end in [*range(3, len(lines), step), len(lines)]:
        path.write_text("".join(lines[:end]), newline="")
        pieces += filter(None, [stream.read_on()])
    expected = np.float32([row[1:3] for row in ROWS])
    expected[7, 0] = expected[6, 0]
    np.testing.assert_array_equal(np.concatenate([piece.values for piece in pieces]), expected)
    assert pieces[-1].lines[-1] == len(lines)


@pytest.mark.parametrize(
    ("copy", "keys"), [(lambda y: 10 * y, {}), (lambda y: 1.8 * y + 32, {"objective": "regression"})]
)
def test_feature_that_repeats_the_answer_is_refused_unless_it_is_named(read, copy, keys):
    text = "t,x,code,label\n" + "".join(f"{row},{row**2 % 97},{copy(row % 3)},{row % 3}\n" for row in range(90))
    with pytest.raises(EdgeflError, match='"code" only repeats'):
        read(text, **keys)
    assert read(text, ignore=["code"], **keys).columns == ("x",)
    assert read(text, features=["x", "code"], **keys).columns == ("x", "code")


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda x, z: (x * 1000, z), "by a factor of 1,000"),
        (lambda x, z: (x, z / 100), "by a factor of 100"),
        (lambda x, z: (1.8 * x + 32, z), "between °C and °F"),
        (lambda x, z: (z, x), 'traded places with "z"'),
        (lambda x, z: (x + 30, z * 7), None),
    ],
)
def test_column_that_changes_meaning_without_a_header_is_named(read, caplog, change, warning):
    readings = np.random.default_rng(0).normal([21, 1013], [1, 3], (200, 2))
    rows = [change(*row) if number >= 120 else row for number, row in enumerate(readings)]
    read(HEADER + "".join(f"{number},{x:.3f},{z:.3f},{number % 2}\n" for number, (x, z) in enumerate(rows)))
    assert (warning in caplog.text and "row 122: from about here" in caplog.text) if warning else not caplog.messages
