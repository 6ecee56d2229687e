/** The shuffle and the dropout masks, bit for bit as docs/internals/programs.md specifies them. */

export const GOLDEN = 0x9e3779b9;
const TURNS = 4;

export function mix(word: number): number {
  word = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  word = Math.imul(word ^ (word >>> 13), 0xc2b2ae35);
  return (word ^ (word >>> 16)) >>> 0;
}

/** 0 to count − 1 in random order. */
export function shuffled(count: number, seed: number, epoch: number): number[] {
  const bits = Math.max(8, Math.ceil(Math.log2(count)));
  const keys = Array.from({ length: TURNS }, (_, turn) => mix(seed + Math.imul(GOLDEN, TURNS * epoch + turn + 1)));
  const order = [];
  for (let index = 0; index < 2 ** bits; index++) {
    let position = index;
    for (const key of keys) {
      position = Math.imul(position + key, mix(key) | 1) & (2 ** bits - 1);
      position ^= position >>> (bits >> 1);
    }
    if (position < count) order.push(position);
  }
  return order;
}

/** The key from which that sample draws in that epoch. */
export function sampleKey(seed: number, epoch: number, position: number): number {
  return mix(mix(mix(seed) + epoch) + Math.imul(GOLDEN, position));
}

/** A sample's row in the program's mask number `mask`: 1 keeps a value and 0 drops it. */
export function dropoutRow(key: number, mask: number, size: number, keep: number): Float32Array {
  const [stream, threshold] = [mix(key + mask + 1), Math.floor(keep * 2 ** 24)];
  return new Float32Array(size).map((_, index) => Number(mix(stream + Math.imul(GOLDEN, index)) >>> 8 < threshold));
}
