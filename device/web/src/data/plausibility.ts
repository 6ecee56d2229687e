/** Values that lie so far outside their column that no sensor measured them, by the rules of docs/reference/data.md. */

import { range } from "../numbers.ts";
import { Code, type Note } from "../protocol/tasks.ts";
import { covered, touches } from "./fingerprints.ts";
import { quoted } from "./names.ts";
import type { Samples } from "./samples.ts";

const FEWEST = 20;
const CORE = 0.3; // of the values at either end may be false
const RARE = 0.01;
const [FAR, ABSURD] = [10, 1000]; // times the range of all the other values
const CODES = [-127, -128, -32767, -32768, 32767, 65535, 2 ** 24, 2 ** 31, -(2 ** 31), 2 ** 32];
const NINES = /^(-?999+(\.9+)?|-99(\.9+)?)$/;

/** The rows that hold one, and a note for each such column. An empty gap, far wider than the rest, gives it away. */
export function findGlitches(samples: Samples): { rows: boolean[]; notes: Note[] } {
  const { values, width, channels, columns, answers, horizon, lines } = samples.table;
  const own = covered(samples, range(samples.count));
  const found = { rows: own.map(() => false), notes: [] as Note[] };
  const names = [...columns, ...samples.classes];
  [...channels, ...(horizon ? [] : answers)].forEach((column, index) => {
    const cells = own.map((used, row) => (used ? values[row * width + column] : NaN));
    const [low, high, sure] = limits(Float64Array.from(cells.filter((cell) => !Number.isNaN(cell))).sort());
    const far = cells.map((cell) => cell < low || cell > high);
    const first = far.indexOf(true);
    if (first < 0 || (!sure && marksAClass(samples, far))) return;
    far.forEach((is, row) => (found.rows[row] ||= is));
    const [value, least, most] = [cells[first], low, high].map((number) => Number(number.toPrecision(7)));
    const place = `row ${lines[first]}: ${quoted(names[index])}`;
    const text = `${place} is ${value}, far outside its other values (${least} to ${most})`;
    found.notes.push({ code: Code.ImpossibleValues, amount: far.filter(Boolean).length, column: names[index], text });
  });
  return found;
}

/** The least and the greatest sound value, and whether the rest are beyond any doubt. */
function limits(rising: Float64Array): [number, number, boolean] {
  const [last, edge] = [rising.length - 1, Math.floor(CORE * rising.length)];
  if (rising.length < FEWEST || rising[last] - rising[0] <= FAR * (rising[last - edge] - rising[edge])) {
    return [-Infinity, Infinity, false];
  }
  const mirrored = rising.map((value) => -value).reverse();
  // Each end is judged again by the whole range that the other leaves.
  const [above, sureAbove] = falseAtTop(rising, falseAtTop(mirrored, edge, -1)[0], 1);
  const [below, sureBelow] = falseAtTop(mirrored, falseAtTop(rising, edge, 1)[0], -1);
  return [rising[below], rising[last - above], sureAbove || sureBelow];
}

/** How many of the greatest values are false, and whether that is beyond doubt. */
function falseAtTop(rising: Float64Array, firstSound: number, sign: number): [number, boolean] {
  const count = rising.length;
  for (let at = count - 1 - Math.floor(CORE * count), tries = 0; at < count - 1 && tries < 100; at++) {
    const [gap, spread] = [rising[at + 1] - rising[at], rising[at] - rising[firstSound]];
    if (gap <= FAR * spread) continue;
    tries++;
    const [rest, far] = [rising.subarray(firstSound, at + 1), rising.subarray(at + 1)];
    const quartile = (which: number) => rest[Math.floor((which * rest.length) / 4)];
    const size = Math.max(spread, Math.abs(quartile(2)), 1);
    const code = sign * far[0];
    const coded = (CODES.includes(code) || NINES.test(String(Number(code.toPrecision(7))))) && gap > 2 * size;
    // A flag, a setting or a rain gauge mostly stands still, so its range says little.
    const lively = quartile(1) < quartile(3) && new Set(rest).size > 4;
    const rare = far.length <= Math.max(3, RARE * count);
    const absurd = gap > ABSURD * size * (rare || far[0] === far.at(-1) ? 1 : ABSURD);
    if (absurd || (coded && (lively || gap > FAR * size))) return [far.length, true];
    if (rare && lively) return [far.length, false];
  }
  return [0, false];
}

/** Whether such values are what most samples of one class are like, as the spikes of a rare fault are. */
function marksAClass(samples: Samples, far: boolean[]): boolean {
  const balance = samples.classes.map(() => 0);
  samples.labels.forEach((label, at) => (balance[label] += touches(samples, at, far) ? 1 : -1));
  return samples.table.objective === "classification" && samples.labels.some((label) => balance[label] >= 0);
}
