"""Each format against its specification. What a parser gives is compared with what an encoder here was given."""

import json
import struct
from datetime import datetime, timezone

import cbor2
import msgpack
import numpy as np
import pytest
from hypothesis import given, strategies as st

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import read_samples
from edgefl_device.data.formats.base import TIME, NoCells
from edgefl_device.data.formats.context import context_of
from edgefl_device.data.formats.decoder import Decoder
from edgefl_device.data.formats.shapes import Shapes
from edgefl_device.data.live.topic_watch import stored_feed
from edgefl_device.data.sources.base import Message
from edgefl_device.data.sources.store import MessageStore
from tests.support.messages import (
    START,
    encoded,
    field,
    from_file,
    from_growing_log,
    from_topic,
    groups_of,
    keys,
    metric,
    rows_of,
    seeded,
    sparkplug,
    topic_feed,
)

NAMES = st.text('ab,= \\"é#', min_size=1, max_size=6).map(lambda text: f"k{text}z")
NUMBERS = st.floats(-1e30, 1e30) | st.integers(-(2**63), 2**63 - 1)
BIRTH, DATA = "spBv1.0/plant/DBIRTH/edge/pump", "spBv1.0/plant/DDATA/edge/pump"


def decoded(*messages):
    """The records of the last."""
    decoder = Decoder(keys(), Shapes(keys()), "#", set(), "")
    pairs = [one if isinstance(one, tuple) else ("plant/pump", one) for one in messages]
    return [decoder.decode(Message(topic, n, 0, encoded(data)))[2] for n, (topic, data) in enumerate(pairs, 1)][-1]


def seconds(record):
    return datetime.fromisoformat(record.about[TIME].replace("Z", "+00:00")).timestamp()


def escaped(text, special):
    return "".join(f"\\{letter}" if letter in special + "\\" else letter for letter in text)


@seeded
@given(
    NAMES,
    st.dictionaries(NAMES, NAMES, max_size=3),
    st.dictionaries(NAMES, NUMBERS | st.booleans() | NAMES, min_size=1, max_size=4),
    st.sampled_from([1, 10**3, 10**6, 10**9]),
)
def test_line_protocol_gives_back_what_was_written(measurement, tags, fields, precision):
    def written(value):
        if isinstance(value, str):
            return '"' + escaped(value, '"') + '"'
        return str(value)[0] if isinstance(value, bool) else f"{value}i" if isinstance(value, int) else repr(value)

    series = escaped(measurement, ", ") + "".join(f",{escaped(k, ',= ')}={escaped(v, ',= ')}" for k, v in tags.items())
    cells = ",".join(f"{escaped(name, ',= ')}={written(value)}" for name, value in fields.items())
    [point] = decoded(f"# a comment\n{series} {cells} {START * precision}\n")
    assert (point.kind, point.tags, seconds(point)) == (measurement, tags, START)
    assert point == {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in fields.items()}


@pytest.mark.parametrize(
    "line", ["m", "m a=", "m a=1,", "m a=1x", "m a=1.5i", "m a=-1u", 'm a="x', "m a=1 t", ",t=1 a=1"]
)
def test_a_line_that_breaks_the_protocol_is_counted_and_spares_its_neighbours(line):
    first, bad, last = decoded(f"m a=7u\n{line}\nm a=-1.2e+3")
    assert (first, bad.why, last) == ({"a": "7"}, "it is not line protocol", {"a": "-1.2e+3"})


SERIES = [(host, name, n) for name in ("flow", "rpm") for host in "ab" for n in range(120)]


def reading(host, name, n):
    return n % 7 + 100 * (name == "rpm") + 1000 * (host == "b")


def annotated_export():
    lines = []
    for host, name, n in SERIES:
        stamp = datetime.fromtimestamp(START + 60 * n, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        cells = {"_time": stamp, "_value": reading(host, name, n), "_field": name, "_measurement": "", "host": host}
        order = sorted(cells, reverse=name == "rpm")
        if (host, n) == ("a", 0):
            lines += ["", "#group,false,false," + ",".join(str(c not in ("_time", "_value")).lower() for c in order)]
            lines += ["#default,_result,," + ",".join("pump" * (column == "_measurement") for column in order)]
            lines += [",result,table," + ",".join(order)]
        lines.append(",,0," + ",".join(str(cells[column]) for column in order))
    return lines[1:]


def line_export():
    points = [f"pump,host={host} {name}={reading(host, name, n)} {START + 60 * n}000000000" for host, name, n in SERIES]
    return ["# DDL", "CREATE DATABASE plant", "# DML", *points]


@pytest.mark.parametrize(
    ("export", "own"),
    [
        *((export, own) for export in (annotated_export, line_export) for own in ({}, {"features": ["flow", "rpm"]})),
        (annotated_export, {"channel": "_field", "value": "_value", "time": "_time", "group": "host"}),
    ],
)
def test_an_export_that_lists_one_series_after_another_gives_rows_in_time(tmp_path, export, own):
    samples = from_file(tmp_path, export(), keys(window=120, **own))
    assert (samples.columns, groups_of(samples)) == (("flow", "rpm"), ["a", "b"])
    assert rows_of(samples) == [[[reading(h, name, n) for name in ("flow", "rpm")] for n in range(120)] for h in "ab"]
    assert not samples.notes


@seeded
@given(st.lists(st.dictionaries(NAMES, NUMBERS, min_size=1, max_size=3), min_size=1, max_size=3), NAMES)
def test_annotated_csv_gives_back_each_pivoted_table(tables, tag):
    def line(*cells):
        return ",".join(['""', *('"' + str(cell).replace('"', '""') + '"' for cell in cells)])[2:]

    text = "".join(
        f"#group,false,false,false,true{',false' * len(fields)}\r\n"
        f"{line('result', 'table', '_time', 'site', *fields)}\r\n"
        f"{line('', 0, '2025-06-15T15:06:40Z', tag, *fields.values())}\r\n\r\n"
        for fields in tables
    )
    *points, error = decoded(text + "#datatype,string,long\n,error,reference\n,out of memory,576\n")
    assert points == [{name: str(value) for name, value in fields.items()} for fields in tables]
    assert all(point.tags == {"site": tag} and seconds(point) == START for point in points)
    assert "out of memory" in error.why


def test_a_job_that_names_the_value_column_of_an_export_still_reads_it(tmp_path):
    samples = from_file(tmp_path, annotated_export()[:10], keys(features=["_value"], time="_time"))
    assert rows_of(samples) == [[n] for n in range(7)]


LABELS = {"bver": -1, "bn": -2, "bt": -3, "bu": -4, "bv": -5, "bs": -6, "n": 0, "u": 1, "v": 2, "vb": 4, "s": 5, "t": 6}


@seeded
@given(
    st.dictionaries(st.tuples(st.integers(-5, 5), st.sampled_from(["flow", "rpm"])), st.integers(-99, 99), min_size=1),
    st.sets(st.sampled_from(["bn", "bt", "bv"])),
    st.booleans(),
)
def test_senml_reads_the_same_whichever_fields_are_bases(readings, bases, as_cbor):
    whole = {"bn": "urn:dev:mac:0024befffe804ff1:", "bt": START, "bv": 50}
    rest = {label: value for label, value in whole.items() if label not in bases}
    pack = [
        {"n": rest.get("bn", "") + name, "t": rest.get("bt", 0) + time, "v": rest.get("bv", 0) + value}
        for (time, name), value in readings.items()
    ]
    pack[0] |= {label: whole[label] for label in bases}
    records = decoded(cbor2.dumps([{LABELS[k]: v for k, v in r.items()} for r in pack]) if as_cbor else pack)
    assert {(seconds(r) - START, name): float(r[name]) - 50 for r in records for name in r} == readings
    assert list(map(seconds, records)) == sorted({START + time for time, _ in readings})
    assert all(record.tags == {"bn": whole["bn"][:-1]} for record in records)


@pytest.mark.parametrize(
    ("pack", "records"),
    [
        ([{"bn": "urn:dev:ow:1f", "bu": "%RH", "v": 20}, {"u": "lon", "v": 24}], [{"%RH": "20.0", "lon": "24.0"}]),
        ([{"bn": "/3303/0/", "n": "5700", "v": 1}, {"bn": "/3304/0/", "n": "5700", "v": 2}],
         [{"3303/0/5700": "1.0", "3304/0/5700": "2.0"}]),
        ([{"bn": "a:", "bs": 10}, {"n": "energy", "s": 1}, {"n": "open", "vb": False}, {"n": "tag", "vd": "aGk"}],
         [{"energy": "11.0", "open": "false"}]),
        ([{"n": "x", "v": 2, "t": 0}, {"n": "x", "v": 1, "t": -5}], [{"x": "1.0"}, {"x": "2.0"}]),
    ],
)  # fmt: skip
def test_senml_names_sums_and_relative_times(pack, records):
    assert decoded(pack) == records


@pytest.mark.parametrize("extra", [{"bver": 99}, {"scale_": 2}, {"v": "high"}, {"t": [1]}, {"n": ["x"]}])
def test_a_senml_pack_that_cannot_be_understood_is_skipped_whole(extra):
    [fault] = decoded([{"bn": "a:", "n": "x", "v": 1}, {"n": "y", "v": 2, **extra}])
    assert "SenML" in fault.why


INTEGERS = [(kind, 8 << (kind - 1) % 4, kind < 5) for kind in range(1, 9)]


@seeded
@given(st.sampled_from(INTEGERS), st.integers(0, 2**64 - 1), st.integers(0, 2**64 - 1), st.booleans())
def test_sparkplug_names_and_signs_a_metric_by_its_birth(kind, bits, alias, extended):
    datatype, width, signed = kind
    value = int.from_bytes(bits.to_bytes(8, "little")[: width // 8], "little", signed=signed)
    slot, sent = "long" if width == 64 else "int", value % 2 ** (max(width, 32) if extended else width)
    birth = sparkplug(0, metric(name="Inputs/Level", alias=alias, datatype=datatype, **{slot: 0}))
    data = sparkplug(9, metric(alias=alias, timestamp=1000 * START + 500, **{slot: sent}))
    for kept in (birth, context_of(Message(BIRTH, 1, 0, birth))[1]):
        [record] = decoded((BIRTH, kept), (DATA, data))
        assert (record, seconds(record)) == ({"Inputs/Level": str(value)}, START + 0.5)


def test_sparkplug_types_templates_and_quality():
    def quality(code):
        return field(1, "Quality") + field(2, field(1, 3) + field(3, code))

    birth = sparkplug(
        0,
        metric(name="bdSeq", datatype=4, long=3),
        metric(name="Node Control/Rebirth", datatype=11, boolean=0),
        metric(name="Motor", datatype=19, template=metric(name="rpm", datatype=7, int=0) + field(5, 1)),
        metric(name="left", datatype=19, template=metric(name="rpm", datatype=7, int=900) + field(4, "Motor")),
        metric(name="f", datatype=9, float=np.float32(1.5), properties=quality(192), timestamp=1),
        metric(name="d", datatype=10, double=-0.25),
        metric(name="b", datatype=11, boolean=1),
        metric(name="stale", datatype=10, double=1.0, properties=quality(500)),
        metric(name="null", datatype=10, is_null=1),
        metric(name="started", datatype=13, long=1000 * START),
    )
    gaps = dict.fromkeys(("stale", "null"), "unavailable")
    assert decoded((BIRTH, birth)) == [{"left/rpm": "900", "f": "1.5", "d": "-0.25", "b": "True", **gaps}]
    assert decoded((BIRTH.replace("BIRTH", "CMD"), birth)) == []


def born(second, session, flow_alias):
    flow = metric(name="flow", alias=flow_alias, datatype=10, double=float(second))
    return [
        ("spBv1.0/plant/NBIRTH/edge", sparkplug(second, metric(name="bdSeq", datatype=4, long=session))),
        (BIRTH, sparkplug(second, flow, metric(name="limit", alias=3 - flow_alias, datatype=10, double=50.0))),
    ]


def flows(seconds, alias):
    return [(DATA, sparkplug(second, metric(alias=alias, double=float(second)))) for second in seconds]


def died(session):
    return [("spBv1.0/plant/NDEATH/edge", metric(name="bdSeq", datatype=4, long=session))]


@pytest.mark.parametrize("step", [1, 100])
def test_sparkplug_holds_a_metric_until_a_death_and_follows_new_aliases(tmp_path, step):
    messages = [*born(0, 1, 1), *flows([1, 2], 1), *died(0), *flows([3, 4], 1), *died(1), *born(5, 2, 2)]
    samples = from_topic(tmp_path, [*messages, *flows(range(6, 10), 2)], keys(window=4), "spBv1.0/plant/#", step)
    assert rows_of(samples) == [[[n, 50] for n in range(start, start + 4)] for start in (0, 5)]


def test_sparkplug_without_a_birth_asks_for_one_which_cures_it(tmp_path):
    with pytest.raises(EdgeflError, match="Node Control/Rebirth"):
        from_topic(tmp_path, flows([1, 2], 1), keys(), "spBv1.0/#")
    samples = from_topic(
        tmp_path, [*flows([1, 2], 1), *born(3, 0, 1), *flows([4], 1), *flows([5], 1)], keys(), "spBv1.0/#"
    )
    assert rows_of(samples)[:2] == [[3, 50], [4, 50]]


def test_sparkplug_aliases_outlast_their_birth_in_the_store_and_a_restart(tmp_path):
    store = MessageStore(tmp_path, context_of)
    store.keep = 16
    for topic, data in [*born(0, 0, 1), *flows(range(1, 100), 1)]:
        store.append([Message(topic, 0, 0, data)])
    rows = rows_of(stored_feed("spBv1.0/#", MessageStore(tmp_path, context_of), None).refresh(keys(features=["flow"])))
    assert 16 <= len(rows) < 30 and rows == [[n] for n in range(100 - len(rows), 100)]


def test_a_sparkplug_array_that_the_job_names_is_rows(tmp_path):
    arrays = [struct.pack("<4h", *range(-6 + 4 * n, -2 + 4 * n)) for n in range(3)]
    messages = [(BIRTH, sparkplug(0, metric(name="wave", alias=1, datatype=23, bytes=arrays[0])))]
    messages += [(DATA, sparkplug(n, metric(alias=1, bytes=arrays[n]))) for n in (1, 2)]
    samples = topic_feed(tmp_path, messages, settings := keys(features=["wave"], window=6), "spBv1.0/#").refresh(
        settings
    )
    assert np.ravel(rows_of(samples)).tolist() == list(range(-6, 6))


DOCUMENTS = st.dictionaries(
    NAMES,
    st.recursive(
        NUMBERS | st.booleans() | st.none() | NAMES,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
        max_leaves=6,
    ),
    min_size=1,
    max_size=18,
)


@seeded
@given(DOCUMENTS, st.sampled_from([cbor2.dumps, msgpack.packb]), st.booleans())
def test_cbor_and_messagepack_give_what_json_does(document, pack, twice):
    message = [document, document] if twice else document
    assert decoded(pack(message)) == decoded(message)
    assert not any(isinstance(record, NoCells) for record in decoded(message))


@pytest.mark.parametrize("pack", [cbor2.dumps, lambda value: msgpack.packb(value, datetime=True)])
def test_a_packed_date_is_a_time(pack):
    assert decoded(pack({"time": datetime(2025, 6, 1, tzinfo=timezone.utc)})) == [{"time": "2025-06-01T00:00:00+00:00"}]


ROWS = [{"time": START + n, "x": n % 7 / 2, "note": 'a "]}, {'} for n in range(1500)]
PACK = [{"bn": "a:", "bt": START}, *({"n": "x", "t": n, "v": row["x"]} for n, row in enumerate(ROWS))]
FILES = {
    "array.json": json.dumps(ROWS).encode(),
    "indented.json": json.dumps(ROWS, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
    "wrapped.json": json.dumps({"count": 1500, "rows": ROWS}, indent=1).encode(),
    "objects.json": "".join(json.dumps(row, indent=1) + "\n" for row in ROWS).encode(),
    "unclosed.json": ("[\n" + "".join(json.dumps(row) + ",\n" for row in ROWS)).encode(),
    "array.cbor": cbor2.dumps(ROWS),
    "sequence.cbor": b"".join(map(cbor2.dumps, ROWS)),
    "stream.msgpack": b"".join(map(msgpack.packb, ROWS)),
    "pack.senml": json.dumps(PACK, indent=4).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_without_lines_reads_whole_and_as_it_grows(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name])
    settings, expected = keys(time="time", features=["x"]), [[row["x"]] for row in ROWS]
    assert rows_of(read_samples(path, settings)) == expected
    assert rows_of(from_growing_log(tmp_path, FILES[name], settings, 20_011, name)) == expected


@seeded
@given(st.sampled_from(["array.json", "indented.json", "objects.json", "sequence.cbor", "stream.msgpack"]), st.data())
def test_a_file_that_is_cut_anywhere_keeps_its_whole_rows(tmp_path, name, data):
    end = data.draw(st.integers(400, 3000))
    (path := tmp_path / name).write_bytes(FILES[name][:end])
    rows = rows_of(read_samples(path, keys(time="time", features=["x"])))
    assert rows == [[row["x"]] for row in ROWS[: len(rows)]]
    assert 0 <= FILES[name][:end].count(b"time") - len(rows) <= 1


def test_damage_within_a_file_without_lines_is_placed_and_its_cure_works(tmp_path):
    lines = FILES["indented.json"].split(b"\n")
    (path := tmp_path / "rows.json").write_bytes(b"\n".join([*lines[:12], b"oops", *lines[12:]]))
    with pytest.raises(EdgeflError, match="line 13 is not JSON"):
        read_samples(path, keys())
    size = 5 * len(msgpack.packb(ROWS[0]))
    (path := tmp_path / "rows.msgpack").write_bytes(FILES["stream.msgpack"][:size] + b"\xc1" + FILES["stream.msgpack"])
    with pytest.raises(EdgeflError, match=f"byte {size}: it is not MessagePack"):
        read_samples(path, keys())
    path.write_bytes(path.read_bytes()[:size])
    assert len(read_samples(path, keys(features=["x"]))) == 5


@seeded
@given(
    st.sampled_from([(",", ";"), (",", ",;"), ("\t", ";"), (";", "|"), (",", "#"), (";", ";")]),
    st.lists(st.lists(st.integers(-999, 999), min_size=2, max_size=2), min_size=2, max_size=6),
    st.sampled_from(["none", "plain", "closed"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_rows_with_a_closing_mark_read_as_those_without(tmp_path, marks, rows, header, end):
    between, closing = marks
    lines = [f"x{between}y" + closing * (header == "closed")] * (header != "none")
    lines += [f"{x}.5{between}{y}.5{closing}" for x, y in rows]
    (path := tmp_path / "log.txt").write_text(end.join(lines) + end, newline="")
    settings = keys(header=["x", "y"] * (header == "none"), features=["x", "y"])
    for samples in (read_samples(path, settings), from_topic(tmp_path, lines, settings)):
        assert rows_of(samples) == [[float(f"{x}.5"), float(f"{y}.5")] for x, y in rows]


def test_a_decimal_comma_before_a_semicolon_is_no_closed_row(tmp_path):
    assert rows_of(from_file(tmp_path, ["x;", "1,5;", "2,5;", "3,25;"], keys(delimiter=";"))) == [[1.5], [2.5], [3.25]]


@pytest.mark.parametrize(("between", "quote"), [(";", ""), ("\t", ""), (",", '"'), (", ", "")])
def test_an_annotated_export_survives_a_spreadsheet(tmp_path, between, quote):
    lines = [between.join(quote + cell + quote for cell in line.split(",")) for line in annotated_export()]
    assert rows_of(from_file(tmp_path, lines, keys())) == rows_of(from_file(tmp_path, annotated_export(), keys()))


@pytest.mark.parametrize("count", [12, 400])
def test_one_point_of_a_misspelt_measurement_is_named_and_makes_no_channel(tmp_path, count):
    lines = [f"{'pump' if n else 'PUMP'} flow={n % 7} {START + n}" for n in range(count)]
    samples = from_file(tmp_path, lines, keys())
    assert rows_of(samples) == [[n % 7] for n in range(1, count)] and '"PUMP.flow"' in samples.notes[0]


def test_a_reading_without_a_name_never_takes_its_type_for_one():
    def metrics(**first):
        return {"metrics": [{**first, "type": "Float", "value": 1}, {"name": "b", "type": "Float", "value": 2}]}

    assert [fault.why for fault in decoded(metrics(name=None))] == ['one of its readings has no "name"']
    assert decoded({"metrics": [{"alias": 7, "type": "Float", "value": 1}]}) == [{"alias 7": "1"}]
