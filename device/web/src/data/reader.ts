/** A CSV file as samples, by the rules of docs/data.md. The tests hold it to the Python reader. */

import { EdgeflError } from "../errors.ts";
import { range } from "../numbers.ts";
import { findLayout } from "./layout.ts";
import { listed } from "./names.ts";
import { Rows } from "./rows.ts";
import { Samples, type Table, type Warn } from "./samples.ts";
import type { Settings } from "./settings.ts";
import { reportCounters, reportLookalikes } from "./suspicions.ts";
import { TableText } from "./text.ts";
import { windowStarts } from "./windows.ts";

const MAX_MEGABYTES = 50; // reading takes about nine times as much, and a phone ends a tab that grows too large
const NOT_A_TABLE = /^(%PDF-|\{\\rtf|\xff\xd8\xff|RIFF.{4}WAVE|\s*<[?!a-z]|\s*[[{]\s*["[{])/is; // whose start may be text

export async function readSamples(file: File, settings: Settings, warn: Warn): Promise<Samples> {
  const text = new TableText(file.name, await contentsOf(file, settings), settings);
  const layout = findLayout(text, settings, warn);
  const rows = new Rows(text, layout, settings, warn);
  const width = layout.features.length;
  const table = {
    values: rows.values.slice(0, rows.labels.length * width),
    width,
    channels: range(width),
    columns: layout.features.map((column) => text.header[column]),
    window: settings.window,
    timed: settings.window > 0 || layout.time !== undefined,
  };
  if (!settings.features.length) reportCounters(table, warn);
  reportLookalikes(rows.labelNames.names, warn);
  const samples = settings.window
    ? windowed(file.name, table, rows, layout.time !== undefined, settings, warn)
    : new Samples(table, range(rows.labels.length), rows.labels, rows.labelNames.names);
  if (settings.shape.length && String(samples.shape) !== String(settings.shape)) {
    throw new EdgeflError(
      `${file.name} has samples of the shape [${samples.shape}], but the model takes [${settings.shape}] ` +
        `(data.shape). Its feature columns are ${listed(table.columns)}.`,
    );
  }
  return withoutEmptyClasses(samples, warn);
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

function windowed(name: string, table: Table, rows: Rows, clocked: boolean, settings: Settings, warn: Warn): Samples {
  // Groups may take turns in a log. With a clock to show their gaps, the rows of each are brought together.
  const order = range(rows.labels.length);
  if (clocked) order.sort((one, other) => rows.groups[one] - rows.groups[other]);
  const [steps, labels, groups] = [rows.steps, rows.labels, rows.groups].map((column) =>
    order.map((row) => column[row]),
  );
  const { width } = table;
  order.forEach((row, index) => table.values.set(rows.values.subarray(row * width, (row + 1) * width), index * width));
  const starts = windowStarts({ name, steps, labels, groups }, settings, warn).sort(
    (one, other) => order[one] - order[other],
  );
  return new Samples(
    table,
    starts,
    starts.map((start) => labels[start]),
    rows.labelNames.names,
  );
}

function withoutEmptyClasses({ table, rows, labels, classes }: Samples, warn: Warn): Samples {
  const positions = new Map([...new Set(labels)].map((label, position) => [label, position]));
  const lost = classes.filter((_, label) => !positions.has(label));
  if (lost.length) warn(`There is no whole sample of ${listed(lost)}.`);
  const kept = [...positions.keys()].map((label) => classes[label]);
  return new Samples(
    table,
    rows,
    labels.map((label) => positions.get(label)!),
    kept,
  );
}
