/** The describe task. */

import type { Samples } from "../data/samples.ts";
import { sum, tally } from "../numbers.ts";
import { FLOOR, Side } from "../privacy/batches.ts";
import { areReadings, onSides } from "../privacy/summable.ts";
import { Option, Role, Section } from "../protocol/tasks.ts";
import { names } from "../protocol/wire.ts";
import { noteSection, type Assignment, type Done } from "./assignment.ts";
import { channelSums, sketch, targetSums, valueHistograms } from "./describe.ts";

const FEW = 20;

export function describe(work: Assignment): Done {
  const agreed = work.blobs.has(Role.Classes);
  const { samples } = work;
  work.add(Section.Shape, Uint32Array.from(samples.shape));
  if (!agreed) {
    addClasses(work, samples);
    work.add(Section.Columns, names.write(samples.table.columns));
    if (samples.table.lost?.length) work.add(Section.LostClasses, names.write(samples.table.lost.slice(0, 100)));
  }
  work.addLabelCounts(samples);
  if (agreed && work.wants(Option.ChannelSums | Option.TargetSums)) addMoments(work);
  const notes = agreed ? work.shop.parts().notes : [];
  if (notes.length) work.sections.push(noteSection(notes));
  if (work.blobs.has(Role.HistogramScale)) {
    work.add(Section.Histograms, valueHistograms(samples, work.floats(Role.HistogramScale, 2 * samples.shape[0])));
  }
  return { reply: { samples: samples.labels.length } };
}

/** Of the samples that the floor lets it sum, if there are any. */
function addMoments(work: Assignment): void {
  const parts = work.summable().map((part) => onSides(part, (side) => side === Side.Training));
  const [summed, { count }] = [sum(parts.map((part) => part.count)), work.samples];
  const total = (of: (part: Samples) => Float64Array) =>
    parts.map(of).reduce((sums, more) => sums.map((value, at) => value + more[at]));
  if (summed && work.wants(Option.ChannelSums)) {
    const sums = total(channelSums).map((value) => value * (count / summed));
    if (work.wants(Option.Sketch)) sketch(sums, () => count);
    work.add(Section.ChannelSums, sums);
  }
  if (summed && work.wants(Option.TargetSums)) {
    const outputs = work.samples.classes.length;
    const sums = total(targetSums).map((value, at, all) => (all[at % outputs] >= FLOOR ? value : 0));
    if (work.wants(Option.Sketch)) sketch(sums.subarray(outputs), (output) => Math.max(sums[output], 1));
    work.add(Section.TargetSums, sums);
  }
}

/** A label that one sample has may be any cell of the file, so it is not named. Nor are numbers to predict. */
function addClasses(work: Assignment, { table, labels, classes, shape }: Samples): void {
  if (table.objective !== "classification") return work.add(Section.Classes, names.write([...classes]));
  const counts = tally(labels, classes.length);
  const fractions = classes.filter((name) => /^[+-]?\d*[.,]\d+(e[+-]?\d+)?$/i.test(name)).length;
  const singles = counts.filter((count) => count === 1).length;
  const numbers = fractions > Math.max(FEW, classes.length / 2) || singles > Math.max(FEW, labels.length / 2);
  const listed = work.wants(Option.ListedClasses);
  const least = work.wants(Option.AllParts) && areReadings(shape) ? FLOOR : 2;
  work.add(Section.Classes, names.write(listed || numbers ? [] : classes.filter((_, label) => counts[label] >= least)));
  if (numbers && !listed) work.add(Section.NumberLabels, new Uint8Array());
}
