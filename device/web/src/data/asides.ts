/** Rows that hold no reading: another header, units, and a spreadsheet's totals. */

import { NO_READING, startsAsNumber } from "./cells.ts";
import { usedColumns, type Layout } from "./layout.ts";
import { nameKey } from "./names.ts";
import type { TableText } from "./text.ts";

const TOTAL = "((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|somme|gesamt|gesamtergebnis)( .{0,20})?";
const STATISTIC = "(average|avg|mean|median|mittelwert|moyenne|min|minimum|max|maximum|count|std|stdev|std ?dev)[.:]?";
const SUMMARY = new RegExp(`^(${TOTAL}|${STATISTIC}|(total|sum):)$`);

/** The names, if the row is a header: it has at least half of the columns in use, and no reading. */
export function headerIn(cells: string[], { header }: TableText, layout: Layout): string[] | undefined {
  const [keys, known] = [cells.map((cell) => nameKey(cell.replace(/^# /, ""))), header.map(nameKey)];
  const used = usedColumns(layout).map((column) => known[column]);
  const isHeader = 2 * used.filter((key) => keys.includes(key)).length >= used.length;
  return isHeader && keys.every((key) => known.includes(key) || !startsAsNumber(key)) ? keys : undefined;
}

/** For a row under the header: whether it has words, and nothing else, where readings should be. */
export function isUnits(
  cells: string[],
  { firstRows }: TableText,
  { features, targets, time, label }: Layout,
): boolean {
  const numeric = [...features, ...targets, ...time].map((column) => nameKey(cells[column] ?? ""));
  const named = label !== undefined && cells[label]?.trim();
  if (named && firstRows.filter((row) => row[label] === cells[label]).length > 1) return false;
  const hasReading = numeric.some((cell) => startsAsNumber(cell) && !cell.startsWith("1/"));
  return !hasReading && numeric.some((cell) => !NO_READING.includes(cell));
}

/** Whether a cell says "Total" or the like, where the `others` show that to be no ordinary entry of its column. */
export function isSummary(cells: string[], others: string[][]): boolean {
  const says = (cell = "") => SUMMARY.test(nameKey(cell));
  return cells.some((cell, column) => says(cell) && !others.some((row) => says(row[column])));
}
