/** A device's samples, fitted to the fleet's classes and columns, and cut into training and validation parts. */

import { EdgeflError } from "../errors.ts";
import { range, roundHalfEven, tally } from "../numbers.ts";
import { shuffled } from "../random.ts";
import { classKey, listed, nameKey } from "./names.ts";
import { Samples, type Table, type Warn } from "./samples.ts";
import type { Settings } from "./settings.ts";

export interface Parts {
  train: Samples;
  validation: Samples;
  strays: [name: string, count: number][]; // samples left out because the fleet does not know their class
}

export function partsOf(own: Samples, classes: string[], columns: string[], settings: Settings, warn: Warn): Parts {
  const fleetLabels = new Map(classes.map((name, label) => [classKey(name), label]));
  const recoded = own.classes.map((name) => fleetLabels.get(classKey(name)) ?? -1);
  const labels = own.labels.map((label) => recoded[label]);
  const known = range(labels.length).filter((position) => labels[position] >= 0);
  if (!known.length) throw new EdgeflError(`none of its classes (${listed(own.classes)}) is one of the fleet's`);
  const counts = tally(own.labels, own.classes.length);
  const strays: Parts["strays"] = own.classes.flatMap((name, label) =>
    recoded[label] < 0 ? [[name, counts[label]]] : [],
  );
  const fitted = new Samples(withColumns(own.table, columns, warn), own.rows, labels, classes).subset(known);
  return { ...holdOut(fitted, settings), strays };
}

function withColumns(table: Table, columns: string[], warn: Warn): Table {
  if (!columns.length) return table;
  const positions = new Map(table.columns.map((name, position) => [nameKey(name), position]));
  const absent = columns.filter((name) => !positions.has(nameKey(name)));
  if (absent.length) {
    throw new EdgeflError(`The data lacks the feature column ${listed(absent)}; it has ${listed(table.columns)}.`);
  }
  const channels = columns.map((name) => positions.get(nameKey(name))!);
  const extra = table.columns.filter((_, position) => !channels.includes(position));
  if (extra.length) warn(`Left out the column ${listed(extra)}, which the model does not take.`);
  return { ...table, channels, columns };
}

/** A log gives the end of each class, and windows that share rows with it are in neither part. Others give at random. */
function holdOut(samples: Samples, { validation: share, seed }: Settings): Omit<Parts, "strays"> {
  if (!share) return { train: samples, validation: samples.subset([]) };
  const { rows, labels, table } = samples;
  const order = table.timed ? range(rows.length).sort((a, b) => rows[a] - rows[b]) : shuffled(rows.length, seed, 0);
  const byClass = samples.classes.map((): number[] => []);
  for (const position of order) byClass[labels[position]].push(position);
  const cuts = byClass.map((members) => {
    const cut = Math.max(1, members.length - Math.max(1, roundHalfEven(share * members.length)));
    const starts = members.map((position) => rows[position]);
    return table.timed ? withoutOverlap(starts, table.window || 1, cut) : [cut, cut];
  });
  const part = (positions: number[]) => samples.subset(positions.sort((a, b) => a - b));
  return {
    train: part(byClass.flatMap((members, label) => members.slice(0, cuts[label][0]))),
    validation: part(byClass.flatMap((members, label) => members.slice(cuts[label][1]))),
  };
}

/** Where training ends and validation starts: at `cut`, or later if training would otherwise be left nothing. */
function withoutOverlap(starts: number[], length: number, cut: number): number[] {
  cut = Math.max(cut, starts.filter((start) => start < starts[0] + length).length);
  return [cut < starts.length ? starts.filter((start) => start + length <= starts[cut]).length : cut, cut];
}
