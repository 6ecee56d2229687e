/** Which column of a header plays which role. */

import { EdgeflError } from "../errors.ts";
import { range } from "../numbers.ts";
import { ENCODING_CURE, NO_READING, startsAsNumber, STATE, UNDECODED } from "./cells.ts";
import { listed, nameKey, quoted } from "./names.ts";
import type { Warn } from "./samples.ts";
import { targetColumns, timeColumns, type Settings } from "./settings.ts";
import type { TableText } from "./text.ts";

const UNIT = String.raw`([ _]?[(\[]?(s|secs?|seconds|ms|millis|us|μs|ns|utc|iso)[)\]]?)`;
const TIME_NAME = new RegExp(`^(((unix|epoch|date|up)[ _]?)?time([ _]?stamp)?${UNIT}?|t${UNIT}|date|millis|micros)$`);
const CLOCK =
  /^((.*[ _.])?(seq(uence)?|f_?cnt|ticks?|frame|packet|(row|sample|msg|message)[ _]?(id|n[or]|num(ber)?|count))|t|ms|secs?|seconds|elapsed.*)$/;
const METER = /counter|count$|cycles?$|total|energy|kwh|odometer/;
const FEWEST_RISES = 20;

/** Positions in a row. */
export interface Layout {
  features: number[];
  targets: number[];
  label?: number;
  time: number[];
  group?: number;
  width: number; // up to the last named column
}

export function findLayout(text: TableText, settings: Settings, warn: Warn): Layout {
  const { header } = text;
  const [place, keys] = [text.place(text.headerLine), header.map(nameKey)];
  const named = (columns: number[]) => listed(columns.map((column) => header[column]));
  const find = (name: string, setting: string): number => {
    if (keys.includes(nameKey(name))) return keys.indexOf(nameKey(name));
    const found = header.filter(Boolean);
    const cure = found.join().includes(UNDECODED) ? ENCODING_CURE : "Rename the column, or add a header row.";
    throw new EdgeflError(
      `${place}: no column is named ${quoted(name)} (data.${setting}); found ${listed(found)}. ${cure}`,
    );
  };

  const { objective } = settings;
  const hasLabel = objective === "classification" || keys.includes(nameKey(settings.label));
  const label = hasLabel ? find(settings.label, "label") : undefined;
  const time = timeColumns(settings).map((name) => find(name, "time"));
  let targets = targetColumns(settings).map((name) => find(name, "target"));
  const group = settings.group ? find(settings.group, "group") : undefined;
  let features = settings.features.map((name) => find(name, "features"));
  const [ignored, taken] = [
    ["", ...settings.ignore.map(nameKey)],
    [label, ...time, group, ...features, ...(objective === "regression" ? targets : [])],
  ];
  const free = range(keys.length).filter((column) => !ignored.includes(keys[column]) && !taken.includes(column));

  const clocks = free.filter((column) => TIME_NAME.test(keys[column]));
  if (!time.length && clocks.length === 1) {
    warn(`${place}: ${named(clocks)} is taken as the time column.`);
    time.push(clocks.pop()!);
  }
  if (!features.length) {
    if (clocks.length) {
      throw new EdgeflError(
        `${place}: ${named(clocks)} would be features, but look like times. ` +
          "Name the time column in the job's data.time and the rest in data.ignore.",
      );
    }
    const notes = free.filter((column) => !time.includes(column) && holdsWords(text.firstRows, column, settings));
    if (notes.length) warn(`${place}: left out ${named(notes)} for holding text, not numbers.`);
    const unnamed = keys.findIndex((key, column) => !key && text.firstRows.some((row) => row.at(column)?.trim()));
    if (unnamed >= 0) warn(`${place}: column ${unnamed + 1} has no name, so it is left out.`);
    features = free.filter((column) => !time.includes(column) && !notes.includes(column));
    const counters = features.filter((column) => countsUp(keys[column], text.firstRows, column, settings));
    if (counters.length && counters.length < features.length) {
      warn(`${place}: left out ${named(counters)} for only counting up, as a clock does.`);
      features = features.filter((column) => !counters.includes(column));
    }
  }
  if (!features.length) throw new EdgeflError(`${place}: the header, ${listed(header)}, leaves no feature column.`);
  if (objective === "forecast" && !targets.length) targets = features;
  const alien = objective === "forecast" ? targets.filter((column) => !features.includes(column)) : [];
  if (alien.length) {
    throw new EdgeflError(
      `${place}: a forecast starts from its target's last value, but ${named(alien)} is no feature.`,
    );
  }
  const labelled = objective === "classification" || objective === "anomaly";
  const layout = { features, targets, label: labelled ? label : undefined, time, group };
  for (const column of usedColumns(layout)) {
    if (keys.indexOf(keys[column]) !== keys.lastIndexOf(keys[column])) {
      throw new EdgeflError(`${place}: two columns are named ${named([column])}. Rename one.`);
    }
    if (keys[column].includes(UNDECODED)) {
      throw new EdgeflError(`${place}: ${named([column])} is not ${settings.encoding} text. ${ENCODING_CURE}`);
    }
  }
  return { ...layout, width: keys.findLastIndex(Boolean) + 1 };
}

export function usedColumns({ features, targets, label, time, group }: Omit<Layout, "width">): number[] {
  return [...new Set([...features, ...targets, label, ...time, group])].filter((column) => column !== undefined);
}

function countsUp(key: string, rows: string[][], column: number, { objective }: Settings): boolean {
  const numbers = rows.map((row) => Number(row.at(column)?.replace(",", ".") || NaN)).filter(Number.isFinite);
  const count = (sign: number) => numbers.filter((number, row) => Math.sign(number - numbers[row - 1]) === sign).length;
  const unix = [1e9, 1e12, 1e15, 1e18].some((unit) => numbers.every((number) => unit < number && number < 3 * unit));
  const meter = METER.test(key) && (objective === "classification" || objective === "anomaly");
  return (unix || meter || CLOCK.test(key)) && count(1) >= FEWEST_RISES * Math.max(count(-1), 1);
}

function holdsWords(rows: string[][], column: number, settings: Settings): boolean {
  const cells = rows.slice(rows.length > 10 ? 3 : 0).map((row) => nameKey(row.at(column) ?? "")); // below any units
  const missing = [...NO_READING, ...settings.missing_values.map((code) => nameKey(String(code)))];
  return !cells.some(startsAsNumber) && cells.some((cell) => !missing.includes(cell) && !STATE.test(cell));
}
