/** tests/vectors/protocol.json, whose path is in VECTORS, holds this device to the same bytes as the others. */

import { bytesToHex, concatBytes, hexToBytes } from "@noble/hashes/utils.js";
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { ProtocolError } from "../src/errors.ts";
import { pack, unpack } from "../src/protocol/codecs.ts";
import { decode, encode, type Message } from "../src/protocol/messages.ts";
import { reply } from "../src/protocol/tasks.ts";
import { Cursor, digestOf, floatsOf } from "../src/protocol/wire.ts";
import { dropoutRow, sampleKey, shuffled } from "../src/random.ts";

const vectors = JSON.parse(readFileSync(process.env.VECTORS!, "utf8"));

/** The vectors' fields, in the names and types that the page uses. */
function native(value: any, name = ""): any {
  if (Array.isArray(value)) return value.map((item) => native(item));
  if (typeof value === "object") {
    const camel = (key: string) => key.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
    return Object.fromEntries(Object.entries(value).map(([key, field]) => [camel(key), native(field, key)]));
  }
  if (["task", "id", "after", "saved", "run", "memory"].includes(name)) return BigInt(value);
  if (name === "data") return hexToBytes(value);
  return name === "flip" ? Number(value) : value;
}

for (const { kind, fields, hex } of vectors.messages) {
  const [message, bytes] = [
    { kind, body: { ...native(fields), ...(kind === "hello" && { extras: [] }) } } as Message,
    hexToBytes(hex),
  ];

  test(`${kind} is written and read as in the vectors`, () => {
    assert.equal(bytesToHex(encode(message)), hex);
    assert.deepEqual(decode(kind, bytes), message);
  });

  test(`${kind} is refused when cut short or of another version, but may grow`, () => {
    const least = bytes.length - (message.kind === "chunk" ? message.body.data.length - 1 : 0);
    for (let size = 0; size < least; size++) assert.throws(() => decode(kind, bytes.subarray(0, size)), ProtocolError);
    assert.throws(() => decode(kind, Uint8Array.of(1, ...bytes.subarray(1))), ProtocolError);
    if (kind !== "chunk" && kind !== "hello")
      assert.deepEqual(decode(kind, concatBytes(bytes, Uint8Array.of(9, 9))), message);
  });
}

test("a reply is written as in the vectors", () => {
  const { fields, sections, hex } = vectors.reply;
  const tagged = sections.map(({ tag, hex }: { tag: number; hex: string }) => ({ tag, data: hexToBytes(hex) }));
  assert.equal(bytesToHex(reply.write({ ...native(fields), sections: tagged })), hex);
});

for (const bits of [8, 4]) {
  test(`int${bits} is as in the vectors, and decodes to within half a step`, () => {
    const bytes = hexToBytes(vectors.quantized.float32);
    const values = floatsOf(bytes, bytes.length / 4);
    const packed = pack(values, bits);
    assert.equal(bytesToHex(packed), vectors.quantized[`int${bits}`]);
    const scales = new DataView(packed.buffer);
    unpack(new Cursor(packed), values.length, bits).forEach((value, index) => {
      assert.ok(Math.abs(value - values[index]) <= 0.5001 * scales.getFloat32(4 * (index >> 8), true));
    });
  });
}

test("digests are as in the vectors", () => {
  for (const { hex, digest } of vectors.digests) assert.equal(digestOf(hexToBytes(hex)), digest);
});

test("shuffles are as in the vectors", () => {
  for (const { count, seed, epoch, first } of vectors.shuffles) {
    assert.deepEqual(shuffled(count, seed, epoch).slice(0, first.length), first);
  }
});

test("a dropout mask is as in docs/internals/programs.md", () => {
  assert.equal(sampleKey(7, 1, 3), 0x38434a36);
  assert.deepEqual([...dropoutRow(0x38434a36, 0, 12, 0.5)], [0, 0, 1, 0, 0, 1, 1, 1, 0, 1, 0, 1]);
});
