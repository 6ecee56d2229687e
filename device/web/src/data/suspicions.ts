/** What can be read, but is more likely a slip than meant. */

import { range } from "../numbers.ts";
import { classKey, listed, quoted } from "./names.ts";
import type { Table, Warn } from "./samples.ts";

const [FEWEST_ROWS, MOST_ROWS] = [50, 10_000]; // that are looked at for a column that only rises

/** A clock or row number among the features lets a model learn when a label occurred. */
export function reportCounters({ values, width, columns }: Table, warn: Warn): void {
  const rows = range(Math.min(values.length / width, MOST_ROWS));
  if (rows.length < FEWEST_ROWS) return;
  columns.forEach((name, column) => {
    const cells = rows.map((row) => values[row * width + column]);
    const share = (sign: number) =>
      cells.filter((cell, row) => Math.sign(cell - cells[row - 1]) === sign).length / (rows.length - 1);
    const unixTime = cells.every((cell) => cell > 1e9); // float32 flattens its steps
    if (share(-1) < 0.02 && (share(1) > 0.9 || unixTime)) {
      warn(
        `The feature ${quoted(name)} looks like a clock or a counter. If so, name it in the job's data.time or data.ignore.`,
      );
    }
  });
}

export function reportLookalikes(classes: readonly string[], warn: Warn): void {
  const keys = new Set(classes.map(classKey));
  for (const key of keys) {
    const bare = key.replace(/[.,;:!?]+$/, "");
    if (bare !== key && keys.has(bare)) warn(`The labels ${listed([bare, key])} count as two classes. Is one a slip?`);
  }
}
