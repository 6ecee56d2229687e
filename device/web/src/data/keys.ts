/** A 53-bit name for each sample, from its values and its answer. They are stored, so they must never change. */

import { GOLDEN, mix } from "../random.ts";
import { copyNumbers } from "./fingerprints.ts";
import { classKey } from "./names.ts";
import type { Samples } from "./samples.ts";

type Key = [high: number, low: number];

const known = new WeakMap<Samples, Key[]>();

/** For the samples of all those parts in turn. Equal samples count one by one, and a corrected sample is another. */
export function distinctKeys(parts: Samples[]): number[] {
  const keys = parts.flatMap(keysOf);
  const [copies] = copyNumbers(keys.map(asNumber));
  return keys.map((key, at) => asNumber(extended(key, [copies[at]])));
}

function keysOf(samples: Samples): Key[] {
  if (known.has(samples)) return known.get(samples)!;
  const { values, width, channels, window, objective } = samples.table;
  const names = samples.classes.map((name) => new TextEncoder().encode(classKey(name)));
  const rows = new Map<number, Key>();
  const rowKey = (row: number): Key => {
    if (!rows.has(row)) rows.set(row, extended([0, 0], wordsOf(channels.map((at) => values[row * width + at]))));
    return rows.get(row)!;
  };
  const keys = samples.rows.map((first, at) => {
    let key: Key = [0, 0];
    for (let row = first; row < first + (window || 1); row++) key = extended(key, rowKey(row));
    if (objective === "anomaly") return key;
    return extended(key, objective === "classification" ? names[samples.labels[at]] : wordsOf(samples.targets(at)));
  });
  known.set(samples, keys);
  return keys;
}

function wordsOf(values: Iterable<number>): Uint32Array {
  return new Uint32Array(Float32Array.from(values, (value) => (Number.isNaN(value) ? Infinity : value + 0)).buffer);
}

function extended([high, low]: Key, words: Iterable<number>): Key {
  for (const word of words) {
    high = mix(high + word + GOLDEN);
    low = mix(low ^ mix(word + high));
  }
  return [high, low];
}

function asNumber([high, low]: Key): number {
  return (high >>> 11) * 2 ** 32 + low;
}
