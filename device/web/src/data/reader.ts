/** A CSV file as samples, by the rules of docs/reference/data.md. The tests hold it to the Python reader. */

import { EdgeflError } from "../errors.ts";
import { range } from "../numbers.ts";
import { findLayout } from "./layout.ts";
import { listed } from "./names.ts";
import { anomalyFlags, backgroundLabels } from "./normality.ts";
import { Rows } from "./rows.ts";
import { Samples, type Table, type Warn } from "./samples.ts";
import { stepsAhead, type Settings } from "./settings.ts";
import { reportCounters, reportLookalikes } from "./suspicions.ts";
import { TableText } from "./text.ts";
import { windowLabel, windowStarts } from "./windows.ts";

const MAX_MEGABYTES = 50; // reading takes about nine times as much, and a phone ends a tab that grows too large
const NOT_A_TABLE = /^(%PDF-|\{\\rtf|\xff\xd8\xff|RIFF.{4}WAVE|\s*<[?!a-z]|\s*[[{]\s*["[{])/is; // whose start may be text

export async function readSamples(file: File, settings: Settings, warn: Warn): Promise<Samples> {
  const text = new TableText(file.name, await contentsOf(file, settings), settings);
  const layout = findLayout(text, settings, warn);
  const rows = new Rows(text, layout, settings, warn);
  const [features, named] = [layout.features.length, (columns: number[]) => columns.map((at) => text.header[at])];
  const width = features + layout.targets.length;
  const table = {
    values: rows.values.slice(0, rows.labels.length * width),
    width,
    channels: range(features),
    columns: named(layout.features),
    window: settings.window,
    timed: settings.window > 0 || layout.time.length > 0,
    objective: settings.objective,
    answers: range(width).slice(features),
    horizon: stepsAhead(settings),
    lines: rows.lines,
  };
  const classifies = settings.objective === "classification";
  if (!settings.features.length) reportCounters(table, warn);
  if (classifies) reportLookalikes(rows.labelNames.names, warn);
  const outputs = classifies ? rows.labelNames.names : outputNames(table, named(layout.targets));
  const samples = cut(file.name, table, rows, outputs, layout.time.length > 0, settings, warn);
  if (settings.shape.length && String(samples.shape) !== String(settings.shape)) {
    throw new EdgeflError(
      `${file.name} has samples of the shape [${samples.shape}], but the model takes [${settings.shape}] ` +
        `(data.shape). Its feature columns are ${listed(table.columns)}.`,
    );
  }
  return classifies ? withoutEmptyClasses(samples, warn) : answered(file.name, samples, warn);
}

/** Refuse a file that is too large, or that no settings would make a table. */
export async function checkFile(file: File, limit = MAX_MEGABYTES): Promise<void> {
  const start = new TextDecoder("latin1").decode(await file.slice(0, 2048).arrayBuffer());
  const controls = /^(\xff\xfe|\xfe\xff)/.test(start) ? 0 : (start.match(/[\x01-\x08\x0e-\x19]/g)?.length ?? 0);
  if (controls > 1 + start.length / 200 || NOT_A_TABLE.test(start)) {
    throw new EdgeflError(`${file.name} is not a table. Pick a CSV file; a spreadsheet can be saved as one.`);
  }
  if (file.size > limit * 1e6) {
    throw new EdgeflError(
      `${file.name} holds ${Math.ceil(file.size / 1e6)} MB, over the limit of ${limit} MB. Use less of it.`,
    );
  }
}

async function contentsOf(file: File, settings: Settings): Promise<string> {
  await checkFile(file, Math.min(settings.max_megabytes, MAX_MEGABYTES));
  let decoder;
  try {
    decoder = new TextDecoder(settings.encoding.replace(/^latin.1$/i, "latin1").replace(/.sig$/i, ""));
  } catch {
    throw new EdgeflError(`A browser does not know the job's data.encoding, "${settings.encoding}".`);
  }
  return decoder.decode(await file.arrayBuffer());
}

function outputNames({ objective, horizon }: Table, targets: string[]): string[] {
  if (objective === "anomaly") return ["anomaly"];
  return horizon ? range(horizon).flatMap((step) => targets.map((name) => `${name}+${step + 1}`)) : targets;
}

function cut(
  name: string,
  table: Table,
  rows: Rows,
  outputs: string[],
  clocked: boolean,
  settings: Settings,
  warn: Warn,
): Samples {
  const [{ width, window }, { names }] = [table, rows.labelNames];
  const codes = settings.objective === "anomaly" ? anomalyFlags(name, rows.labels, names, settings) : rows.labels;
  // Groups may take turns in a log. With a clock to show their gaps, the rows of each are brought together.
  const order = range(codes.length);
  if (window && clocked) order.sort((one, other) => rows.groups[one] - rows.groups[other]);
  const [steps, labels, groups] = [rows.steps, codes, rows.groups].map((column) => order.map((row) => column[row]));
  order.forEach((row, index) => table.values.set(rows.values.subarray(row * width, (row + 1) * width), index * width));
  table.lines = order.map((row) => rows.lines[row]);
  if (settings.train_rows) {
    const seen: number[] = [];
    table.late = groups.map((group) => (seen[group] = (seen[group] ?? 0) + 1) > settings.train_rows);
  }
  const faults = labels.map((label) => label === 1);
  if (settings.objective === "anomaly") table.faults = faults;
  if (!window) return new Samples(table, order, labels, outputs);
  const labelRows = windowStarts({ name, steps, labels, groups }, settings, warn);
  const starts = [...labelRows.keys()].sort((one, other) => order[one] - order[other]);
  const background = backgroundLabels(labels, names, settings);
  const labelOf = (start: number) =>
    settings.objective === "classification" && !settings.window_label
      ? labels[labelRows.get(start)!]
      : windowLabel(labels.slice(start, start + window), settings.window_label, background);
  const windowLabels = starts.map(labelOf);
  starts.forEach((start, position) => (faults[start + window - 1] = windowLabels[position] === 1));
  return new Samples(table, starts, windowLabels, outputs);
}

/** Without the samples that have no number to learn. */
function answered(name: string, samples: Samples, warn: Warn): Samples {
  if (samples.table.objective === "anomaly") return samples;
  const known = range(samples.count).filter((position) => !samples.targets(position).every(Number.isNaN));
  if (!known.length) throw new EdgeflError(`${name} has no sample with a target.`);
  const lost = samples.count - known.length;
  if (lost) warn(`${name}: left out ${lost} of ${samples.count} samples, which have no target.`);
  return samples.subset(known);
}

function withoutEmptyClasses({ table, rows, labels, classes }: Samples, warn: Warn): Samples {
  const positions = new Map([...new Set(labels)].map((label, position) => [label, position]));
  const lost = classes.filter((_, label) => !positions.has(label));
  if (lost.length) warn(`There is no whole sample of ${listed(lost)}.`);
  table.lost = lost;
  const kept = [...positions.keys()].map((label) => classes[label]);
  return new Samples(
    table,
    rows,
    labels.map((label) => positions.get(label)!),
    kept,
  );
}
