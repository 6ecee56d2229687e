import csv

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_samples

CLEAN = "time,x,temp,label\n0.0,-0.5,1020.25,walking\n0.1,1.25,21,café\n0.2,3,22.5,walking\n"
VALUES = [[-0.5, 1020.25], [1.25, 21], [3, 22.5]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

seeded = settings(
    max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@pytest.fixture
def read(tmp_path):
    def read(text, *, labelled=True, **keys):
        path = tmp_path / "log.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        has_time = "time" in str(text).lower()
        return read_samples(path, ReaderSettings(**{"time": "time" if has_time else "", **keys}), labelled=labelled)

    return read


def names(samples):
    return [samples.classes[label] for label in samples.labels]


def quote_all(quote):
    return "".join(",".join(quote + cell + quote for cell in line.split(",")) + "\n" for line in CLEAN.splitlines())


SAVED_FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + quote_all('"'),
    "single quotes": quote_all("'"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "title": 'Pump 7, "north" hall\n\n' + EUROPEAN,
    "preamble naming a label": "Label,pump 7,,\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "numpy header": "# " + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "other case": CLEAN.replace("label", "LABEL").replace("time", "Time").replace("walking", "Walking", 1),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "minus sign": CLEAN.replace("-", "−"),
    "minus in brackets": CLEAN.replace("-0.5", "(0.5)"),
    "trailing minus": CLEAN.replace("-0.5", "0.5-"),
    "a terminal's colours": CLEAN.replace("walking", "\x1b[32mwalking\x1b[0m"),
    "exponent": CLEAN.replace("1020.25", "1.02025E+3"),
    "thousands commas": CLEAN.replace("1020.25", '"1,020.25"'),
    "thousands points": EUROPEAN.replace("1020,25", "1.020,25"),
    "thousands spaces": EUROPEAN.replace("1020,25", "1\u00a0020,25"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_read_as_the_clean_file_without_warnings(read, caplog, form):
    samples = read(SAVED_FORMS[form])
    assert samples.values.tolist() == VALUES
    assert samples.columns == ("x", "temp")
    assert names(samples) == ["walking", "café", "walking"]
    assert not caplog.messages


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_the_setting(read, encoding):
    with pytest.raises(EdgeflError, match=r"log\.csv.*data\.encoding"):
        read(CLEAN.encode(encoding))
    assert names(read(CLEAN.encode(encoding), encoding=encoding))[1] == "café"


def test_columns_separated_by_spaces_need_the_setting(read):
    with pytest.raises(EdgeflError, match=r"data\.delimiter"):
        read(CLEAN.replace(",", "  "))
    assert read(CLEAN.replace(",", "  "), delimiter=" ").values.tolist() == VALUES


def test_features_are_taken_by_name_in_the_order_given(read):
    samples = read(CLEAN.replace("label", "State"), features=["TEMP", "x"], label="state")
    assert samples.values.tolist() == [row[::-1] for row in VALUES]


@pytest.mark.parametrize("kept", range(1, len("0.3,4,23.5,café".encode())))
@pytest.mark.parametrize("padding", [b"", b"\0\0\0"])
def test_last_line_cut_anywhere_is_dropped_with_a_warning(read, caplog, kept, padding):
    samples = read(CLEAN.encode() + "0.3,4,23.5,café".encode()[:kept] + padding)
    assert samples.values.tolist() == VALUES
    assert samples.classes == ("café", "walking")
    assert "row 5: the last line is cut short" in caplog.text


@pytest.mark.parametrize(("last", "kept"), [("a,3.12", 2), ("a,-", 2), ('"a', 2), ("a,3.125", 3), ("a,3.12\n", 3)])
def test_last_number_is_cut_if_shorter_than_a_fixed_format(read, last, kept):
    assert len(read("label,x\na,1.500\nb,2.125\n" + last)) == kept


def test_new_class_on_a_whole_last_line_is_kept(read):
    assert names(read(CLEAN + "0.3,4,23.5,sitting"))[-1] == "sitting"
    assert names(read(CLEAN + "0.3,4,23.5,walk\n"))[-1] == "walk"


BAD_ROWS = {
    "0.1,n/a,21,café": '"x" is "n/a", not a number',
    "0.1,,21,café": '"x" is empty',
    "0.1,1,NaN,café": '"temp" is "NaN", not a finite',
    "0.1,1,-inf,café": '"temp" is "-inf", not a finite',
    "0.1,1e39,21,café": '"x" is "1e39", not a finite',
    "0.1,1_2,21,café": '"x" is "1_2", not a number',
    '0.1,"1,5",21,café': '"x" is "1,5", but earlier numbers',
    "0.1,1,21,": '"label" is empty',
    "0.1,1,21,NaN": '"label" is "NaN", a missing value',
    "0.1,1,21,caf\0": "control character",
    "0.1,1,café": "3 cells, but the header names 4",
    "0.1,1,2,21,café": "5 cells, but the header names 4",
}


@pytest.mark.parametrize("row", BAD_ROWS)
def test_bad_row_is_refused_or_dropped_aloud(read, caplog, row):
    text = "A title\n\n" + CLEAN.replace("0.1,1.25,21,café", row)
    with pytest.raises(EdgeflError, match=r'log\.csv, row 5: .*data\.missing = "drop"') as error:
        read(text, missing="error")
    assert BAD_ROWS[row] in str(error.value)
    samples = read(text, missing="drop")
    assert (samples.values.tolist(), samples.classes) == ([VALUES[0], VALUES[2]], ("walking",))
    assert "Left out 1 of 3 rows" in caplog.text


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("", {}, "is empty"),
        ("x,label\n", {}, "no rows"),
        ("x,labels\n1,a\n", {}, r'data\.label.*Did you mean "labels"'),
        ("1,2,a\n3,4,b\n", {}, "no header"),
        ("1,2\n3,4\n", {"labelled": False}, "no header"),
        (CLEAN, {"features": ["x", "tmp"]}, r'"tmp" \(data\.features\).*Did you mean "temp"'),
        (CLEAN, {"group": "person"}, r'"person" \(data\.group\)'),
        ("x,X,label\n1,2,a\n", {}, "two columns are named"),
        ("time,label\n1,a\n", {}, "no feature column"),
        ('x,label,note\n1,a,"oops\n2,b,\n3,a,\n', {"ignore": ["note"]}, "row 2: .*quotation mark"),
        ("x,label\n1 °C,a\n", {"missing": "drop"}, "Every row"),
        ("date,time,x,label\n2024-01-01,10:00,1,a\n", {}, r'"date" would be features.*data\.ignore'),
        (CLEAN, {"shape": [3]}, r"shape \[2\], but the model takes \[3\]"),
    ],
)
def test_error_names_the_cause(read, text, keys, message):
    with pytest.raises(EdgeflError, match=message):
        read(text, **keys)


@pytest.mark.parametrize(("text", "mark"), [('x,label\n"1,234",a\n7,b\n', ","), ("x;label\n1.234;a\n7;b\n", ".")])
def test_decimals_or_thousands_is_asked_not_guessed(read, text, mark):
    with pytest.raises(EdgeflError, match=r'row 2: "x" is "1.234".*data\.decimal'):
        read(text)
    assert read(text, decimal=mark).values[0, 0] == np.float32(1.234)
    assert read(text, decimal=",.".replace(mark, "")).values[0, 0] == 1234


def test_a_later_cell_settles_the_decimal_mark(read):
    assert read("x\tlabel\n1,125\ta\n0,125\tb\n").values.tolist() == [[1.125], [0.125]]
    with pytest.raises(EdgeflError, match=r"data\.decimal"):
        read("x\tlabel\n1,125\ta\n0.125\tb\n")


def test_numeric_labels_sort_as_numbers_however_they_are_written(read):
    samples = read("x;label\n1;10\n2;2,0\n3;-1\n4;02\n")
    assert (samples.classes, samples.labels.tolist()) == (("-1", "2", "10"), [2, 1, 0, 1])


@pytest.mark.parametrize("name", ["time", "Timestamp", "time (s)", "unix_time_ms", "Date", "ts", "last_seen"])
def test_unnamed_time_column_is_no_feature(read, name):
    samples = read(CLEAN.replace("time", name), time="")
    assert samples.columns == ("x", "temp")
    assert samples.timed
    assert not samples.notes


def test_time_is_a_feature_when_named_as_one(read):
    assert read(CLEAN, time="", features=["time", "x"]).columns == ("time", "x")


@pytest.mark.parametrize(
    ("name", "origin", "step"),
    [
        ("tick", 0, 1),
        ("Packet Seq", 7, 1),
        ("t", 0, 0.02),
        ("energy_kwh", 9, 0.3),
        ("stamp", 17e8, 1),
        ("at", 17e11, 20),
    ],
)
def test_a_clock_or_meter_is_no_feature(read, caplog, name, origin, step):
    text = f"{name},x,label\n" + "".join(f"{origin + step * row},{row % 7},a\n" for row in range(100))
    assert read(text).columns == ("x",) and f'"{name}" for only counting up' in caplog.text
    assert read(text, features=(name, "x")).values.shape == (100, 2)


def test_a_clock_under_an_unknown_name_is_kept_and_reported(read, caplog):
    assert read("lap,x,label\n" + "".join(f"{row},{row % 7},a\n" for row in range(100))).columns == ("lap", "x")
    assert len(caplog.messages) == 1
    assert '"lap" looks like a clock' in caplog.text


def test_what_only_looks_like_a_counter_stays(read):
    rows = "".join(f"{row % 9},{20 + row / 10},{row},{row % 7}\n" for row in range(100))
    samples = read("people_count,temp,cycles,wear\n" + rows, objective="regression", target=("wear",))
    assert samples.columns == ("people_count", "temp", "cycles")


def test_a_rising_column_that_would_give_the_classes_away_is_refused(read):
    text = "Zeit,x,label\n" + "".join(f"{row // 2},{row % 7},{'abc'[row // 100]}\n" for row in range(300))
    with pytest.raises(EdgeflError, match='"Zeit" only ever rises'):
        read(text)
    assert read(text, ignore=("Zeit",)).columns == ("x",) and len(read(text, features=("Zeit", "x"))) == 300


@pytest.mark.parametrize(
    ("before", "among", "after"),
    [("```json\n", "", "```\n"), ("// pump 7\n", "// restarted\n", ""), ("Pump 7\nExported today\n", "# note\n", "")],
)
@pytest.mark.parametrize("row", ['{{"x": {}, "y": 1}}\n', '{{"x": {}, "y": 1}},\n', "pump x={0},y=1 175000000{0}\n"])
def test_a_title_or_comment_is_no_bad_record(read, row, before, among, after):
    text = before + row.format(5) + row.format(3) + among + row.format(7) + after
    assert sorted(read(text, objective="anomaly").values[:, 0]) == [3, 5, 7]


def test_text_and_nameless_columns_are_left_out_aloud(read, caplog):
    assert read(",x,note,label\n0,5,,a\n1,6,checked,b\n").values.tolist() == [[5], [6]]
    assert '"note" for holding text' in caplog.text
    assert "column 1 has no name" in caplog.text


def test_labels_that_differ_by_a_full_stop_are_reported(read, caplog):
    assert read("x,label\n1,on\n2,on.\n").classes == ("on", "on.")
    assert "count as two classes" in caplog.text


def test_quotes_far_below_the_header_are_understood(read):
    assert names(read("x,label\n" + "1,it's on\n" * 1000 + '2,"off, cold"\n'))[-2:] == ["it's on", "off, cold"]


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        ("'off, cold'", "off, cold"),
        ("'tis off", "'tis off"),
        (r'"a \"cold\" start"', 'a "cold" start'),
        (r"off\, cold", "off, cold"),
        (r"pumps\north", r"pumps\north"),
        ('"pumps\\"', "pumps\\"),
        ("pumps\\", "pumps\\"),
    ],
)
def test_apostrophes_and_backslashes_are_text_unless_they_quote(read, cell, label):
    assert names(read(f"label,x\non,1\n{cell},2\non,3\n")) == ["on", label, "on"]
    assert names(read(f"x,label\n1,on\n2,{cell}\n3,on\n")) == ["on", label, "on"]


def test_labels_are_optional_when_not_required(read):
    assert read("A title\nx,y\n1,2\n", labelled=False).labels.tolist() == [-1]
    assert read("x,label\n1,\n2,a\n", labelled=False).labels.tolist() == [-1, 0]


def test_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(2_000_001)
    with pytest.raises(EdgeflError, match=r"3 MB.*limit of 2 MB.*data\.max_megabytes"):
        read_samples(tmp_path / "big.csv", ReaderSettings(max_megabytes=2))


@seeded
@given(
    rows=st.lists(
        st.tuples(
            st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=2, max_size=2),
            st.sampled_from(["a", "b,c", "d;e", 'say "f"', "it's", "7", "é", "g|h", "i/j"]),
        ),
        min_size=1,
        max_size=6,
    ),
    delimiter=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    order=st.permutations(range(3)),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path, rows, delimiter, mark, quoting, ending, order):
    table = [["x", "y", "label"], *([*(f"{v:.9e}".replace(".", mark) for v in row), label] for row, label in rows)]
    with (tmp_path / "log.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=ending)
        writer.writerows([row[index] for index in order] for row in table)
    samples = read_samples(tmp_path / "log.csv", ReaderSettings(features=("x", "y")))
    assert samples.batch(slice(None)).tolist() == [row for row, _ in rows]
    assert names(samples) == [label for _, label in rows]


@settings(seeded, max_examples=200)
@given(
    edits=st.lists(st.tuples(st.integers(0, len(CLEAN)), st.sampled_from(list(b"\0\n\r\"',;. \\-e9\xff"))), max_size=6),
    keys=st.sampled_from([{}, {"window": 1}, {"missing": "drop", "window": 2}, {"labelled": False}]),
)
def test_damaged_file_gives_finite_samples_or_a_clear_error(read, edits, keys):
    text = bytearray(CLEAN.encode())
    for position, byte in edits:
        text[position] = byte
    try:
        samples = read(bytes(text), **keys)
    except EdgeflError as error:
        assert "log.csv" in str(error)
    else:
        assert len(samples) and np.isfinite(samples.batch(slice(None))).all()
