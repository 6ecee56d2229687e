"""tests/vectors/protocol.json, turned into a C program of checks."""

import json
import subprocess
from pathlib import Path

import numpy as np

from edgefl.platforms.base import asset_folder
from edgefl.platforms.firmware.literals import c_array, c_string
from edgefl_kernels import Quantized, dequantize
from tests.firmware.bench import SANITIZERS, gcc

VECTORS = json.loads((Path(__file__).parents[1] / "vectors/protocol.json").read_text())

PROGRAM = """
#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include "codec.h"
#include "random.h"

static uint8_t buffer[4096];
static efl_writer out = {buffer, sizeof buffer, 0, false};

static bool same(const void *bytes, size_t length, efl_span expected) {
    return length == expected.length && !memcmp(bytes, expected.bytes, length);
}

static bool wrote(efl_span expected) {
    const size_t length = out.length;
    out.length = 0;
    return same(buffer, length, expected);
}

int main(void) {
%s
    return 0;
}
"""


def array(hex_):
    return "{" + ",".join(map(str, bytes.fromhex(hex_) or b"\0")) + "}"


def span(hex_):
    return f"((efl_span){{(const uint8_t[]){array(hex_)}, {len(hex_) // 2}}})"


def number(value):
    return f"{value}f" if isinstance(value, float) else f"{int(value)}u"


def initialised(fields):
    return ", ".join(f".{name} = {number(value)}" for name, value in fields.items())


def equal(struct, fields):
    return "".join(f"assert({struct}.{name} == {number(value)});" for name, value in fields.items())


def has_digest(field, hex_):
    return f"assert(same({field}, EFL_DIGEST, {span(hex_)}));"


def message_check(kind, fields, hex_):
    """Messages that go up are written, and those that come down are read."""
    fields = dict(fields)
    read, written = f"efl_{kind} m; assert(efl_read_{kind}({span(hex_)}, &m));", f"assert(wrote({span(hex_)}));"
    match kind:
        case "hello":
            texts = f".program = {span(fields.pop('program'))}.bytes, .model = {c_string(fields.pop('model'))}"
            texts += f", .capabilities = {span(bytes(fields.pop('capabilities')).hex())}"
            return f"efl_write_hello(&out, &(efl_hello){{{texts}, {initialised(fields)}}}); {written}"
        case "offer":
            blob = f"&(efl_blob){{{array(fields['digest'])}, {fields['length']}}}"
            return f"efl_write_offer(&out, {number(fields['task'])}, {blob}); {written}"
        case "ack":
            check = f"uint64_t m; assert(efl_read_ack({span(hex_)}, &m) && m == {number(fields['task'])});"
            return f"{check} efl_write_ack(&out, m); {written}"
        case "welcome":
            text = f"assert(same(m.text.bytes, m.text.length, {span(fields.pop('text').encode().hex())}));"
            return read + text + equal("m", fields)
        case "pull" | "chunk":
            read += has_digest("m.digest", fields.pop("digest"))
            if "data" in fields:
                read += f"assert(same(m.data.bytes, m.data.length, {span(fields.pop('data'))}));"
            return f"{read} {equal('m', fields)} efl_write_{kind}(&out, &m); {written}"
        case "task":
            for blob in fields.pop("blobs"):
                named = f"m.blobs[{blob['role']}]"
                read += f"assert(efl_names(&m, {blob['role']}) && {named}.length == {blob['length']});"
                read += has_digest(f"{named}.digest", blob["digest"])
            return read + equal("m.training", fields.pop("config")) + equal("m", fields)
    raise AssertionError(f"no check for a {kind}")


def checks():
    for message in VECTORS["messages"]:
        yield message_check(message["kind"], message["fields"], message["hex"])

    reply = VECTORS["reply"]
    yield f"efl_write_reply(&out, &(efl_reply){{{initialised(reply['fields'])}}});"
    for section in reply["sections"]:
        yield f"efl_write_section(&out, {section['tag']}, {span(section['hex'])}.bytes, {len(section['hex']) // 2});"
    yield f"assert(wrote({span(reply['hex'])}));"

    values = np.frombuffer(bytes.fromhex(VECTORS["quantized"]["float32"]), "<f4")
    for bits, name in ((32, "float32"), (8, "int8"), (4, "int4")):
        encoded = VECTORS["quantized"][name]
        yield f"efl_encode(&out, (float[]){c_array(values)}, {len(values)}, {bits}, 0);"
        yield f"assert(wrote({span(encoded)}));"
        yield f"assert(efl_encoded_size({len(values)}, {bits}) == {len(encoded) // 2});"
        if bits < 32:
            decoded = dequantize(Quantized.from_bytes(bytes.fromhex(encoded), bits, len(values)))
            add = f"efl_add_encoded(sum, {span(encoded)}.bytes, {len(values)}, {bits});"
            check = f"assert(same(sum, sizeof sum, {span(decoded.tobytes().hex())}));"
            yield f"float sum[{len(values)}] = {{0}}; {add} {check}"

    for one in VECTORS["digests"]:
        digest = f"efl_digest({span(one['hex'])}.bytes, {len(one['hex']) // 2}, digest);"
        yield f"uint8_t digest[EFL_DIGEST]; {digest} {has_digest('digest', one['digest'])}"

    for one in VECTORS["shuffles"]:
        draws = "".join(f"assert(efl_shuffle_next(&order) == {position});" for position in one["first"])
        yield f"efl_shuffle order; efl_shuffle_begin(&order, {one['count']}, {one['seed']}u, {one['epoch']}); {draws}"


def test_c_reproduces_the_protocols_vectors(tmp_path):
    source = asset_folder("firmware") / "src"
    (tmp_path / "checks.c").write_text(PROGRAM % "\n".join(f"{{ {check} }}" for check in checks()))
    files = [source / f"{name}.c" for name in ("wire", "codec", "random", "sha256")]
    gcc(*SANITIZERS, "-Wno-overlength-strings", "-I", source, "checks.c", *files, "-o", "checks", cwd=tmp_path)
    done = subprocess.run([tmp_path / "checks"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:500]
