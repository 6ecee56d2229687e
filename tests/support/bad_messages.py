"""Messages that would cost a careless parser much time or memory, each with the format among which it is sent."""

import json

import cbor2
import msgpack

from tests.support.messages import START, metric, sparkplug

GOOD = {
    "JSON": lambda n: {"ts": START + n, "x": n},
    "arrays": lambda n: {"ts": START + n, "x": [n], "rate_hz": 1},
    "named readings": lambda n: {"ts": START + n, "metrics": [{"name": "x", "value": n, "ts": START + n}]},
    "SenML": lambda n: [{"bn": "a:", "bt": START + n, "n": "x", "v": n}],
    "Telegraf": lambda n: {"name": "m", "tags": {"host": "a"}, "fields": {"x": n}, "timestamp": START + n},
    "line protocol": lambda n: f"m,host=a x={n}i {START + n}",
    "annotated CSV": lambda n: f"#group,false,false,false\n,result,_time,x\n,,{START + n},{n}",
    "CBOR": lambda n: cbor2.dumps({"ts": START + n, "x": n}),
    "MessagePack": lambda n: msgpack.packb({"ts": START + n, "x": n}),
    "Sparkplug": lambda n: sparkplug(n, metric(name="x", datatype=10, double=float(n))),
}
TOPICS = dict.fromkeys(GOOD, "plant/pump") | {"Sparkplug": "spBv1.0/plant/DDATA/edge/pump"}


def _laughs():
    """Shared references, which unfold to a million million values."""
    nested = [0] * 10
    for _ in range(11):
        nested = [nested] * 10
    return cbor2.dumps({"x": nested}, value_sharing=True)


def _templates():
    inner = metric(name="x", double=1.0)
    for _ in range(300):
        inner = metric(name="t", template=inner)
    return sparkplug(0, inner)


BAD = {
    "3 MB of JSON": ("JSON", lambda: json.dumps({"x": [1.5] * 600_000})),
    "JSON arrays 400,000 deep": ("JSON", lambda: "[" * 400_000 + "]" * 400_000),
    "JSON objects 300 deep": ("JSON", lambda: '{"x":' * 300 + "1" + "}" * 300),
    "60,000 keys": ("JSON", lambda: json.dumps({f"k{n}": n for n in range(60_000)})),
    "a long key over many short ones": ("JSON", lambda: json.dumps({"k" * 400_000: dict.fromkeys(range(15_000), 1)})),
    "300,000 broken lines": ("JSON", lambda: "{\n" * 300_000),
    "cells for every row of an array": (
        "arrays",
        lambda: json.dumps({"x": [1] * 200_000, **{f"k{n}": n for n in range(10_000)}}),
    ),
    "CBOR 500,000 deep": ("CBOR", lambda: b"\xa1\x61x" + b"\x81" * 500_000 + b"\0"),
    "CBOR that claims 2**62 items": ("CBOR", lambda: b"\xa1\x61x\x9b\x40" + bytes(7)),
    "CBOR references": ("CBOR", _laughs),
    "a CBOR number of 500 kB": ("CBOR", lambda: cbor2.dumps({"x": 1 << 4_000_000})),
    "MessagePack 500,000 deep": ("MessagePack", lambda: b"\x81\xa1x" + b"\x91" * 500_000 + b"\0"),
    "MessagePack that claims 2**31 items": ("MessagePack", lambda: b"\x81\xa1x\xdd\x7f\xff\xff\xff"),
    "Sparkplug templates 300 deep": ("Sparkplug", _templates),
    "Sparkplug of noise": ("Sparkplug", lambda: bytes(range(256)) * 3000),
    "a line of escapes": ("line protocol", lambda: "m,a=" + "\\," * 90_000),
    "a line of digits": ("line protocol", lambda: "m x=" + "1" * 190_000 + "x"),
    "400,000 lines that are no points": ("line protocol", lambda: "m\n" * 400_000),
}
