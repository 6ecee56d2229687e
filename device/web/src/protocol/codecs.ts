/** Vectors in 32, 8 or 4 bits a value. */

import { concatBytes } from "@noble/hashes/utils.js";
import { ProtocolError } from "../errors.ts";
import { roundHalfEven } from "../numbers.ts";
import { bytesOf, Cursor, floatsOf, u32 } from "./wire.ts";

const BLOCK = 256;

export function pack(values: Float32Array, bits: number): Uint8Array {
  if (bits === 32) return bytesOf(values);
  const largestCode = 2 ** (bits - 1) - 1;
  const scales = new Float32Array(Math.ceil(values.length / BLOCK));
  const codes = new Uint8Array(Math.ceil((values.length * bits) / 8));
  for (let block = 0; block < scales.length; block++) {
    const part = values.subarray(block * BLOCK, (block + 1) * BLOCK);
    scales[block] = part.reduce((largest, value) => Math.max(largest, Math.abs(value)), 0) / largestCode;
    if (!scales[block]) continue;
    part.forEach((value, index) => {
      // A denormal scale is coarse enough to push a code out of range.
      const code = Math.max(-largestCode, Math.min(roundHalfEven(Math.fround(value / scales[block])), largestCode));
      const bit = (block * BLOCK + index) * bits;
      codes[bit >> 3] |= (code & ((1 << bits) - 1)) << (bit & 7);
    });
  }
  return concatBytes(bytesOf(scales), codes);
}

export function unpack(cursor: Cursor, count: number, bits: number): Float32Array {
  if (bits === 32) return floatsOf(cursor.take(4 * count), count);
  const blocks = Math.ceil(count / BLOCK);
  const scales = floatsOf(cursor.take(4 * blocks), blocks);
  const codes = cursor.take(Math.ceil((count * bits) / 8));
  return new Float32Array(count).map((_, index) => {
    const bit = index * bits;
    const code = (codes[bit >> 3] << (32 - bits - (bit & 7))) >> (32 - bits);
    return code * scales[Math.floor(index / BLOCK)];
  });
}

/** The MODEL blob that results, bit for bit as the coordinator computed it. */
export function applyDifference(base: Uint8Array, difference: Uint8Array): Uint8Array {
  const cursor = new Cursor(difference);
  const [bits, count] = [u32.read(cursor), u32.read(cursor)];
  if (bits !== 4 && bits !== 8) throw new ProtocolError(`a difference of ${bits} bits is not a known codec`);
  const change = unpack(cursor, count, bits);
  const weights = floatsOf(base.subarray(0, 4 * count), count).map((weight, index) => weight + change[index]);
  return concatBytes(bytesOf(weights), cursor.take(cursor.remaining));
}
