"""The page's CSV reader, held to the Python one."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_samples
from edgefl_device.tasks.local import sound_parts

RANDOM = np.random.default_rng(0)
LABELS = ["walk"] * 45 + ["sit"] * 30 + ["größe"] * 25 + ["walk"] * 20
TICKS = np.cumsum([1] * 20 + [9] + [1] * 35 + [2] + [1] * 50 + [-30] + [1] * 12)  # a gap, a lost row and a step back
VALUES = RANDOM.normal(0, 40, (len(LABELS), 2))


def table(row="{a:.2f},{b:.2f},{label}", header="a,b,label"):
    start = datetime(2024, 2, 29, 12, 59, 59)
    fields = (
        {"a": a, "b": b, "label": label, "tick": tick, "at": start + timedelta(milliseconds=20.5 * tick), "n": n}
        | {"unit": n % 2, "big": 1000 * a, "shout": label.upper() if n % 3 else f" {label} "}
        for n, ((a, b), label, tick) in enumerate(zip(VALUES, LABELS, TICKS.tolist(), strict=True))
    )
    return "\n".join([header, *(row.format(**each) for each in fields)]) + "\n"


def log(time):
    return table(time + ",{a:.2f},{b:.2f},{label}", "Time,a,b,label")


def european(text):
    return text.translate(str.maketrans({",": ";", ".": ","}))


def with_row(text, row, at=30):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:at], row + "\n", *lines[at:]])


CLEAN, WINDOWS = table(), {"window": 8, "stride": 3}
BRIEF = "ooooooooopppppppppp" + "".join("opx"[RANDOM.integers(3)] * RANDOM.choice([1, 2, 5, 9, 14]) for _ in range(150))
EVENTS = "time,a,label\n" + "".join(f"{n + 9 * (n // 70)},{np.sin(n):.3f},{one}\n" for n, one in enumerate(BRIEF))
FILL, PARTS = {"missing": "fill", "missing_values": [-999]}, {"time": ["year", "month", "day", "hour", "min"]}
ORDINARY = {
    "clean": (CLEAN, {}),
    "byte-order mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "CR": (CLEAN.replace("\n", "\r"), {}),
    "semicolons and decimal commas": (european(CLEAN), {}),
    "three decimals after a comma": (european(table("{a:.3f},{b:.3f},{label}")), {}),
    "thousands": (table('"{big:,.1f}",{b:.2f},{label}'), {}),
    "european thousands": (european(table("{big:_.1f},{b:.2f},{label}")).replace("_", "."), {}),
    "given decimal": (table('"{big:,.0f}",{b:.3f},{label}'), {"decimal": "."}),
    "exponents and signs": (table("{a:+.4E},{b:.2f},{label}").replace(",-", ",−"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "runs of spaces": (table("{a:9.2f} {b:9.2f}  {label}", "  a   b  label"), {"delimiter": " "}),
    "title and empty rows": ("Pump 7, exported\nLabel,pump\n\n" + with_row(CLEAN, ",,\n"), {}),
    "numpy's header": ("# " + CLEAN, {}),
    "case and spaces": (table("{a:.2f}, {b:.2f},{shout}", " A , b , LABEL "), {"features": ["b", "a"]}),
    "quotes": (table('"{a:.2f}",{b:.2f},"{label}, ""fast"""', '"a","b","label"'), {}),
    "quotes after spaces": (table('{a:.2f}, {b:.2f}, "{label}"', '"a", "b", "label"'), {}),
    "single quotes": (table("{a:.2f},{b:.2f},'{label}'", "'a','b','label'"), {}),
    "trailing separators": (CLEAN.replace("\n", ",\n"), {}),
    "numbers as labels": (CLEAN.replace("walk", "3.0", 9).replace("walk", "03").replace("sit", "10"), {}),
    "index and notes": (table('{n},{a:.2f},"two\nlines",{label}', ",a,note,label"), {}),
    "ignored and renamed": (CLEAN.replace("label", "Activity"), {"label": "activity", "ignore": ["B", "absent"]}),
    "header repeated": (with_row(CLEAN, "a,b,label"), {}),
    "last line lacks cells": (CLEAN + "1.5,2", {}),
    "last label cut": (CLEAN + "1.50,2.50,wa", {}),
    "last quote open": (CLEAN + '1.50,2.50,"wa', {}),
    "last number cut": (table("{label},{a:.2f}", "label,a") + "walk,1.5", {}),
    "no last line end": (CLEAN.strip(), {}),
    "cp1252": (CLEAN, {"encoding": "cp1252"}),
    "latin-1": (CLEAN, {"encoding": "latin-1"}),
    "utf-16": (CLEAN, {"encoding": "utf-16"}),
    "timed rows": (log("{tick}"), {}),
    "windows without a clock": (CLEAN, {"window": 7}),
    "windows": (log("{tick}"), WINDOWS),
    "windows with a longer gap allowed": (log("{tick}"), WINDOWS | {"max_gap": 9.0, "time": "time"}),
    "windows around a dropped row": (with_row(log("{tick}"), "37,n/a,1,walk"), WINDOWS | {"missing": "drop"}),
    "a class too brief for a window": (log("{tick}"), {"window": 26}),
    **{f"events at a stride of {n}": (EVENTS, {"window": 8, "stride": n}) for n in (1, 3, 8)},
    "counters": (table("{n},{a:.2f},{n}.5,{label}", "seq,a,energy,label"), {}),
    "ISO dates": (log("{at:%Y-%m-%dT%H:%M:%S.%f}+01:00"), WINDOWS),
    "times of day": (log("{at:%H:%M:%S.%f}"), WINDOWS),
    "time format": (log("{at:%d %b %y %I:%M:%S.%f %p}"), WINDOWS | {"time_format": "%d %b %y %I:%M:%S.%f %p"}),
    "groups in turns": (table("{n},{unit},{a:.2f},{label}", "time,unit,a,label"), WINDOWS | {"group": "unit"}),
    "units": (with_row(CLEAN, "m/s,°C,", 1), {}),
    "totals": (CLEAN + "12.5,3.5,Total\n", {}),
    "truths": (table("{a:.2f},{b:.2f},{label}").replace("\n-", "\n") + "true,False,sit\n", {}),
    "states": (CLEAN + "ON,closed,sit\nOff,Open,sit\n", {}),
    "an empty reading": (with_row(log("{tick}"), "37,,1,walk"), WINDOWS),
    "an outage": (with_row(with_row(CLEAN, ",1,walk"), "unavailable,1,walk"), FILL),
    "no header": (CLEAN.partition("\n")[2].replace(",", "  "), {"header": ["a", "b", "label"]}),
    "filled": (with_row(with_row(log("{tick}"), "37,-999,,walk"), "0,?,1,walk", 1), WINDOWS | FILL),
    "time in parts": (table("2024,2,{at:%d,%H,%M},{a},{label}", "year,month,day,hour,min,a,label"), WINDOWS | PARTS),
    "date and time": (table("{at:%Y-%m-%d,%H:%M:%S.%f},{a},{label}", "d,t,a,label"), WINDOWS | {"time": ["d", "t"]}),
    **{f"{rule} label": (CLEAN, WINDOWS | {"window_label": rule}) for rule in ("last", "majority", "any")},
    "first rows train": (CLEAN, WINDOWS | {"train_rows": 50}),
    "a glitch": (with_row(CLEAN, "1,4294967295,walk"), {}),
    "a glitch in a log": (with_row(CLEAN, "-32768,1,walk"), WINDOWS),
    "an export twice": (CLEAN + CLEAN.partition("\n")[2], WINDOWS),
    "a common reading": (CLEAN + "0,0,sit\n" * 40 + "1,1,once\n", {}),
    "regression": (with_row(CLEAN, "1,,sit"), {"objective": "regression", "target": ["b"], "missing": "drop"}),
    "regression on windows": (log("{tick}"), WINDOWS | {"objective": "regression", "target": ["a"]}),
    "forecast": (with_row(log("{tick}"), "37,,1,walk"), WINDOWS | FILL | {"objective": "forecast", "horizon": 3}),
    "anomaly": (with_row(CLEAN, "1,2,"), WINDOWS | {"objective": "anomaly", "normal": ["walk"], "train_rows": 40}),
    "anomaly without labels": (table("{a},{b}", "a,b"), {"objective": "anomaly"}),
}
BAD = {
    "empty": (" \n", {}, "is empty"),
    "no rows": ("a,label\n", {}, "no rows below its header"),
    "no label": (CLEAN.replace("label", "kind"), {}, 'no column is named "label"'),
    "no feature": (CLEAN, {"features": ["c"]}, 'no column is named "c"'),
    "same name twice": (table(header="a,A,label"), {}, 'two columns are named "a"'),
    "two clocks": (table("{n},{n},{a},{label}", "date,time,a,label"), {}, "look like times"),
    "text": ("Title\n" + with_row(CLEAN, "1,0x1F,sit"), {}, 'row 32: "b" is "0x1F", not a number'),
    "after a cell of two lines": ('a,n,label\n1,"x\ny",p\n,z,q\n2,z,p\n', {}, 'row 4: "a" is empty'),
    "too large": (with_row(CLEAN, "1e39,1,sit"), {}, "not a finite float32"),
    "missing label": (with_row(CLEAN, "1,2,N/A"), {}, 'row 31: "label" is "N/A", a missing value'),
    "too many cells": (with_row(CLEAN, "1,2,sit,4"), {}, "row 31: it has 4 cells"),
    "open quote": (with_row(CLEAN, '1,2,"sit'), {}, "row 31: .*unclosed quotation mark"),
    "mixed marks": (with_row(CLEAN, '"1,5",2,sit'), {}, "earlier numbers have"),
    "decimals or thousands": ('a,label\n"1,234",x\n5,y\n', {}, "could mark decimals or thousands"),
    "impossible date": (log("{at:%m/%d/%Y}"), WINDOWS | {"time_format": "%d/%m/%Y"}, "does not fit data.time_format"),
    "many empty readings": (CLEAN + ",1,sit\n" * 20, {"missing": "auto"}, 'row 122: "a" is empty'),
    "no window": (CLEAN, {"window": 50}, "gives no window of 50 rows: .* has 45"),
    "other shape": (CLEAN, {"shape": [3]}, r"the shape \[2\], but the model takes \[3\]"),
    "another header": (with_row(CLEAN, "b,c,label"), {"missing": "drop"}, "row 31: a.* header begins here"),
    "labels of unknown meaning": (CLEAN, {"objective": "anomaly"}, "no anomaly in data.normal"),
    "past the limit": (CLEAN * 500, {"max_megabytes": 1}, "over the limit of 1 MB"),
}


@pytest.mark.parametrize(("text", "keys"), ORDINARY.values(), ids=ORDINARY)
@pytest.mark.parametrize("rule", ["position", "sample"])
def test_ordinary_file_gives_the_python_readers_parts(node_device, tmp_path, text, keys, rule):
    path, settings = tmp_path / "log.csv", ReaderSettings(validation=0.25, seed=3, hold_out=rule, **keys)
    path.write_bytes(text.encode(settings.encoding))
    samples, found = read_samples(path, settings), node_device.open(path, settings)
    assert found["columns"] == list(samples.columns)
    for name, part in zip(("train", "validation"), sound_parts(samples, settings), strict=True):
        if settings.traits.has_classes:
            assert found[name]["y"] == [part.classes[label] for label in part.labels]
        else:
            assert found[name]["outputs"] == list(part.classes)
            np.testing.assert_array_equal(np.float32(found[name]["targets"]).ravel(), part.targets(slice(None)).ravel())
        assert found[name]["shape"] == list(part.shape)
        np.testing.assert_array_equal(np.ravel(found[name]["x"]), part.batch(slice(None)).ravel())


@pytest.mark.parametrize(("text", "keys", "cause"), BAD.values(), ids=BAD)
def test_bad_file_is_refused_for_the_same_cause(node_device, tmp_path, text, keys, cause):
    (path := tmp_path / "log.csv").write_text(text, "utf-8")
    for read in (read_samples, node_device.open):
        with pytest.raises(EdgeflError, match=cause):
            read(path, ReaderSettings(**{"missing": "error"} | keys))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_rather_than_guessed(node_device, tmp_path, encoding):
    (path := tmp_path / "log.csv").write_text(CLEAN, encoding)
    with pytest.raises(EdgeflError, match=r"data\.encoding"):
        node_device.open(path, ReaderSettings())


def test_what_is_left_out_or_suspect_is_reported(node_device, tmp_path):
    text = table("{n},{n},{a:.2f},fine,{label}", "time,row,a,note,label").replace("sit", "sit.", 1)
    (path := tmp_path / "log.csv").write_text(with_row(text, "1,1,?,fine,sit") + "9,1", "utf-8")
    warnings = node_device.open(path, ReaderSettings(missing="drop"))["warnings"]
    notes = ['"time" is taken as the time', 'left out "note"', "row 123: the last line is cut", "Left out 1 of 121"]
    notes += ['"row" looks like a clock', '"sit", "sit." count as two']
    for note, warning in zip(notes, warnings, strict=True):
        assert note in warning


@pytest.mark.parametrize("keys", [{}, WINDOWS], ids=["rows", "windows"])
def test_what_was_trained_on_is_never_validated_on_as_the_file_changes(node_device, tmp_path, keys):
    rows = [f"{a:.4f},{b:.4f},x\n" for a, b in RANDOM.normal(size=(600, 2))]
    settings, trained, validated = ReaderSettings(validation=0.25, hold_out="sample", **keys), set(), 0
    for start, end in [(0, 300), (0, 500), (60, 330), (90, 600)]:
        (path := tmp_path / "log.csv").write_text("a,b,label\n" + "".join(rows[start:end]))
        found = node_device.open(path, settings, afresh=not trained)
        assert trained.isdisjoint(map(tuple, found["validation"]["x"]))
        trained.update(map(tuple, found["train"]["x"]))
        validated += len(found["validation"]["x"])
    assert validated > 60
