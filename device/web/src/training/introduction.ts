/** The describe task. */

import type { Samples } from "../data/samples.ts";
import { tally } from "../numbers.ts";
import { Option, Role, Section } from "../protocol/tasks.ts";
import { names } from "../protocol/wire.ts";
import { noteSection, type Assignment, type Done } from "./assignment.ts";
import { channelSums, targetSums, valueHistograms } from "./describe.ts";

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
  if (work.wants(Option.ChannelSums)) work.add(Section.ChannelSums, channelSums(samples));
  const notes = agreed ? work.shop.parts().notes : [];
  if (notes.length) work.sections.push(noteSection(notes));
  if (work.wants(Option.TargetSums)) work.add(Section.TargetSums, targetSums(samples));
  if (work.blobs.has(Role.HistogramScale)) {
    work.add(Section.Histograms, valueHistograms(samples, work.floats(Role.HistogramScale, 2 * samples.shape[0])));
  }
  return { reply: { samples: samples.labels.length } };
}

/** A label that one sample has may be any cell of the file, so it is not named. Nor are numbers to predict. */
function addClasses(work: Assignment, { table, labels, classes }: Samples): void {
  if (table.objective !== "classification") return work.add(Section.Classes, names.write([...classes]));
  const counts = tally(labels, classes.length);
  const fractions = classes.filter((name) => /^[+-]?\d*[.,]\d+(e[+-]?\d+)?$/i.test(name)).length;
  const singles = counts.filter((count) => count === 1).length;
  const numbers = fractions > Math.max(FEW, classes.length / 2) || singles > Math.max(FEW, labels.length / 2);
  const listed = work.wants(Option.ListedClasses);
  work.add(Section.Classes, names.write(listed || numbers ? [] : classes.filter((_, label) => counts[label] > 1)));
  if (numbers && !listed) work.add(Section.NumberLabels, new Uint8Array());
}
