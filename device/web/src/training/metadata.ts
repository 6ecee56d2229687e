/** What a model.onnx says about itself. ONNX Runtime's web build does not give it out. */

import { Cursor, u8 } from "../protocol/wire.ts";

const METADATA_PROPS = 14; // a field of ONNX's ModelProto

export function metadataOf(file: Uint8Array): Map<string, string> {
  const entries = [...fields(file)].filter(([number]) => number === METADATA_PROPS);
  const texts = entries.map(([, entry]) => [...fields(entry)].map(([, text]) => new TextDecoder().decode(text)));
  return new Map(texts.map(([key, value = ""]) => [key, value]));
}

/** The length-delimited fields of a protobuf message whose others are all varints. */
function* fields(message: Uint8Array): Generator<[number, Uint8Array]> {
  for (const cursor = new Cursor(message); cursor.remaining;) {
    const [tag, value] = [varint(cursor), varint(cursor)];
    if (tag % 8 === 2) yield [tag >> 3, cursor.take(value)];
  }
}

function varint(cursor: Cursor): number {
  const byte = u8.read(cursor);
  return byte < 128 ? byte : byte - 128 + 128 * varint(cursor);
}
