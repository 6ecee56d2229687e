/** Numbers that name a sample, or a stretch of a log, by its values. */

import { range } from "../numbers.ts";
import { GOLDEN, mix } from "../random.ts";
import type { Samples, Table } from "./samples.ts";

export const COMMON = 8; // what occurs this often is a sensor's habit, not a copy
const STRETCH = 32; // rows
const SHORTEST_COPY = 16; // stretches in a row; fewer may be chance, in a signal of few values

/** For each row of a log. A key of 0 tells nothing. */
export interface Marks {
  ahead: number[]; // a key of the row and those after it
  behind: number[]; // and of it and those before it, so that one key outlasts the loss of either side
  copies: boolean[]; // it repeats an earlier one
}

/** As every kind of device computes it. */
export function fingerprint(values: Float32Array): number {
  const words = new Uint32Array(values.map((value) => value + 0).buffer); // −0 is 0
  return words.reduce((sum, word, index) => (sum + mix(word + Math.imul(GOLDEN, index + 1))) >>> 0, 0);
}

/** For each key, how many equal ones stand before it, and how many there are in all. */
export function copyNumbers(keys: number[]): [number[], number[]] {
  const counts = new Map<number, number>();
  const numbers = keys.map((key) => counts.set(key, (counts.get(key) ?? 0) + 1).get(key)! - 1);
  return [numbers, keys.map((key) => counts.get(key)!)];
}

export function marksOf({ values, width, channels }: Table): Marks {
  const count = values.length / width;
  const rows = range(count).map((row) => fingerprint(Float32Array.from(channels, (at) => values[row * width + at])));
  const keys = rows.map((_, first) => (first + STRETCH <= count ? stretchKey(rows, first) : 0));
  const [numbers, totals] = copyNumbers(keys);
  const ahead = keys.map((key, row) => (totals[row] < COMMON ? key : 0));
  const copies = rows.map(() => false);
  for (let row = 0, run = 0; row < count; row++) {
    run = ahead[row] && numbers[row] ? run + 1 : 0;
    if (run >= SHORTEST_COPY) copies.fill(true, row + 1 - SHORTEST_COPY, row + STRETCH);
  }
  return { ahead, behind: ahead.map((_, row) => -(ahead[row + 1 - STRETCH] ?? 0)), copies };
}

/** 52 bits; or 0 where the rows mostly stand still, and so prove nothing. */
function stretchKey(rows: number[], first: number): number {
  let [high, low, changes] = [0, 0, 0];
  for (let row = first; row < first + STRETCH; row++) {
    high = mix(high + rows[row]);
    low = mix(low ^ mix(rows[row] + GOLDEN));
    if (row > first && rows[row] !== rows[row - 1]) changes++;
  }
  return changes < STRETCH / 2 ? 0 : (high >>> 12) * 2 ** 32 + low;
}

/** Whether that sample holds, or forecasts, one of the flagged rows. */
export function touches({ rows, span }: Samples, position: number, flags: boolean[]): boolean {
  return flags.slice(rows[position], rows[position] + span).includes(true);
}

/** The rows that any of those samples holds or forecasts. */
export function covered({ table, rows, span }: Samples, positions: number[]): boolean[] {
  const flags = new Array<boolean>(table.values.length / table.width).fill(false);
  for (const position of positions) flags.fill(true, rows[position], rows[position] + span);
  return flags;
}
