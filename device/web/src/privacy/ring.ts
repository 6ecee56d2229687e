/** Vectors of integers that wrap around at `width` bytes, and the masks that hide them. */

import { ctr } from "@noble/ciphers/aes.js";
import { concatBytes } from "@noble/hashes/utils.js";
import { ProtocolError } from "../errors.ts";
import { sum } from "../numbers.ts";
import { bytesOf } from "../protocol/wire.ts";
import { GOLDEN, mix } from "../random.ts";

/** A value of 3 bytes lies in a word of 4, and one of 8 in two such words, the low one first. */
export interface Integers {
  width: number;
  words: Uint16Array | Uint32Array;
}

/** Up or down at random, so that small values are right on average. This hides nothing, so it follows the seed. */
export function rounded(vector: ArrayLike<number>, factor: number, width: number, seed: number): Integers {
  const largest = 2 ** Math.min(8 * width - 1, 52) - 1;
  const words = width === 2 ? new Uint16Array(vector.length) : new Uint32Array(vector.length * (width === 8 ? 2 : 1));
  for (let at = 0; at < vector.length; at++) {
    const scaled = vector[at] * factor;
    if (!(Math.abs(scaled) < largest)) throw new ProtocolError("its update would overflow the masked sum");
    const whole = Math.floor(scaled + mix(seed + Math.imul(GOLDEN, at)) / 2 ** 32);
    words[width === 8 ? 2 * at : at] = whole;
    if (width === 8) words[2 * at + 1] = Math.floor(whole / 2 ** 32);
  }
  return { width, words };
}

/** Add or subtract that key's stream of AES-256-CTR, in place. */
export function applyMask(vectors: Integers[], key: Uint8Array, sign: 1 | -1): void {
  const size = sum(vectors.map(({ words }) => words.byteLength));
  const stream = ctr(key, new Uint8Array(16)).encrypt(new Uint8Array(size));
  let end = 0;
  for (const { width, words } of vectors) {
    const { buffer } = stream.slice(end, (end += words.byteLength));
    const mask = width === 2 ? new Uint16Array(buffer) : new Uint32Array(buffer);
    for (let at = 0, carry = 0; at < words.length; at++) {
      const total = words[at] + sign * mask[at] + carry;
      words[at] = total;
      carry = width === 8 && at % 2 === 0 ? Math.floor(total / 2 ** 32) : 0;
    }
  }
}

export function packed(vectors: Integers[]): Uint8Array {
  return concatBytes(
    ...vectors.map(({ width, words }) => (width === 3 ? bytesOf(words).filter((_, at) => at % 4 < 3) : bytesOf(words))),
  );
}
