"""Each key that an error offers makes the data read."""

import re

import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_samples


def rows(header, row, count=12):
    return "".join(f"{line}\n" for line in [header, *(row.format(n=n, x=n % 5) for n in range(1, count + 1))] if line)


CLEAN, ANOMALY = rows("t,x,label", "{n},{x},a"), {"objective": "anomaly"}
BRIEF = rows("t,x,label", "{n},{x},a\n{n}.5,{x},b")
HOLES = rows("t,x,y,label", "{n},{x},1,a\n{n}.5,,1,a")
CASES = {
    "another label column": (CLEAN.replace("label", "kind"), {}, [{"label": "kind"}]),
    "no header": (rows("", "{n}.5,{x},a"), {}, [{"header": ("x", "y", "label")}]),
    "a name too few": (rows("t,label", "{n}.5,{x},a"), {}, [{"header": ("t", "x", "label")}]),
    "spaces": (CLEAN.replace(",", " "), {}, [{"delimiter": " "}]),
    "another encoding": (CLEAN.replace(",a", ",é").encode("cp1252"), {}, [{"encoding": "cp1252"}]),
    "decimals or thousands": (rows("x,label", '"{n},250",a'), {}, [{"decimal": ","}, {"decimal": "."}]),
    "two clocks": (
        rows("time,uptime,x,label", "{n},{n},{x},a"),
        {},
        [{"time": "time", "ignore": ("uptime",)}, {"features": ("x",)}],
    ),
    "units in a column": (rows("x,y,label", "{x},{n} V,a"), {}, [{"ignore": ("y",)}, {"time": "y"}]),
    "many empty readings": (HOLES, {}, [{"missing": "fill"}, {"missing": "drop"}]),
    "a garbled row": (CLEAN.replace("3,3,a", "3,oops,a"), {}, [{"missing": "fill"}, {"missing": "drop"}]),
    "a row too long": (CLEAN.replace("3,3,a", "3,3,3,a"), {}, [{"missing": "drop"}]),
    "an unknown time": (
        rows("t,x,label", "day {n},{x},a"),
        {"time": "t", "window": 2},
        [{"time_format": "day %d"}],
    ),
    "a column that is never filled": (
        rows("x,y,label", "{x},,a"),
        {"features": ("x", "y"), "missing": "fill"},
        [{"features": ("x",)}],
    ),
    "brief classes": (
        BRIEF,
        {"window": 3},
        [{"window": 1}, *({"window_label": r} for r in ("last", "majority", "any"))],
    ),
    "short stretches": (
        rows("t,x", "{n}0,{x}\n{n}1,{x}\n{n}2,{x}"),
        {"time": "t", "window": 4, **ANOMALY},
        [{"window": 3}, {"max_gap": 8}],
    ),
    "holes in every window": (
        HOLES,
        {"window": 2, "missing": "drop", **ANOMALY, "normal": ("a",)},
        [{"missing": "fill"}, {"window": 1}],
    ),
    "labels of unknown meaning": (BRIEF, ANOMALY, [{"normal": ("a",)}, {"label": "x"}]),
    "another header": (CLEAN.replace("t,x", "y,x") + "z,x,label\n1,2,a\n", {}, [{"features": ("x",)}]),
    "intervals without a clock": (rows("a,b", "{n},{x}"), {"labels": "labels.csv"}, [{"time": "a"}]),
    "too large": (rows("x,label", "{x}," + "a" * 1000, 1001), {"max_megabytes": 1}, [{"max_megabytes": 2}]),
}


@pytest.mark.parametrize(("text", "keys", "cures"), CASES.values(), ids=CASES)
def test_the_cures_that_an_error_offers_work(tmp_path, text, keys, cures):
    (path := tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    (tmp_path / "labels.csv").write_text("start,end,label\n0,99,a\n")
    with pytest.raises(EdgeflError) as refusal:
        read_samples(path, ReaderSettings(**keys))
    offered = set(re.findall(r"(?<!\()(?<!which )data\.(\w+)", str(refusal.value)))
    assert offered == {key for cure in cures for key in cure}, refusal.value
    for cure in cures:
        assert len(read_samples(path, ReaderSettings(**keys | cure))) >= 6
