/** The describe task. */

import type { Samples } from "../data/samples.ts";
import { tally } from "../numbers.ts";
import { Option, Role, Section } from "../protocol/tasks.ts";
import { names } from "../protocol/wire.ts";
import { noteSection, type Assignment, type Done } from "./assignment.ts";
import { channelSums, targetSums, valueHistograms } from "./describe.ts";

export function describe(work: Assignment): Done {
  const agreed = work.blobs.has(Role.Classes);
  const { samples } = work;
  work.add(Section.Shape, Uint32Array.from(samples.shape));
  if (!agreed) {
    work.add(Section.Classes, names.write([...samples.classes]));
    work.add(Section.Columns, names.write(samples.table.columns));
    addRareClasses(work, samples);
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

function addRareClasses(work: Assignment, { table, labels, classes }: Samples): void {
  const counts = tally(labels, classes.length);
  const single = table.objective === "classification" && counts.some((count) => count >= 10);
  for (const [tag, found] of [
    [Section.LostClasses, table.lost ?? []],
    [Section.SingleClasses, classes.filter((_, label) => single && counts[label] === 1)],
  ] as const) {
    if (found.length) work.add(tag, names.write(found.slice(0, 100)));
  }
}
