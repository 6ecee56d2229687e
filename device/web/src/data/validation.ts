/** Setting part of a device's samples aside to score on, by the rules of docs/reference/data.md. */

import { EdgeflError } from "../errors.ts";
import { range, roundHalfEven } from "../numbers.ts";
import { GOLDEN, mix, shuffled } from "../random.ts";
import { COMMON, copyNumbers, covered, fingerprint, marksOf, touches } from "./fingerprints.ts";
import type { Samples } from "./samples.ts";
import type { Settings } from "./settings.ts";

const COMMON_SHARE = 0.02;

/** Fingerprints of what has been trained on in this run, where the samples themselves cannot show it. */
export type Trained = Set<number>;

/** The training part, and the validation part. It adds to `trained`. */
export function holdOut(samples: Samples, settings: Settings, trained: Trained): Samples[] {
  return sides(samples, settings, trained).map((part) => samples.subset(part.sort((a, b) => a - b)));
}

function sides(samples: Samples, settings: Settings, trained: Trained): number[][] {
  if (samples.table.late) return byTrainRows(samples);
  if (!settings.validation) return [range(samples.count), []];
  if (settings.hold_out === "position") return byPosition(samples, settings);
  return (samples.table.timed ? byTime : byContent)(samples, settings, trained);
}

/** Each sample's class; all are of one where the job has none. */
function classesOf({ table, labels }: Samples): readonly number[] {
  return table.objective === "classification" ? labels : labels.map(() => 0);
}

/** A sample's own values decide, so it and its copies stay on one side, on every device. */
function byContent(samples: Samples, { validation: share, seed }: Settings, trained: Trained): number[][] {
  const [all, labels] = [range(samples.count), classesOf(samples)];
  const keys = all.map((position) => fingerprint(samples.sample(position)));
  const [numbers, copies] = copyNumbers(keys);
  // No model should be kept from a reading that a coarse sensor gives all the time.
  const common = copies.map((count) => count >= Math.max(COMMON, COMMON_SHARE * keys.length));
  const draw = (at: number) => mix((keys[at] ^ mix(seed)) + Math.imul(common[at] ? numbers[at] : 0, GOLDEN));
  const drawn = (at: number) => draw(at) < Math.floor(share * 2 ** 32) && (common[at] || !trained.has(keys[at]));
  const learned = new Set(all.filter((at) => !drawn(at)).map((at) => labels[at]));
  for (const at of all) if (!learned.has(labels[at])) trained.add(keys[at]);
  const held = all.map((at) => learned.has(labels[at]) && drawn(at));
  return [all.filter((at) => !held[at]), all.filter((at) => held[at])];
}

/** The newest of each class, less what repeats earlier rows or was trained on while the data was otherwise. */
function byTime(samples: Samples, settings: Settings, trained: Trained): number[][] {
  const [all, labels, { ahead, behind, copies }] = [range(samples.count), classesOf(samples), marksOf(samples.table)];
  const own = all.filter((at) => !touches(samples, at, copies));
  const cut = byPosition(samples.subset(own), settings).map((part) => part.map((index) => own[index]));
  const [early, late] = apart(samples, cut);
  const learned = new Set(early.map((at) => labels[at]));
  const train = [...early, ...all.filter((at) => !learned.has(labels[at]) && touches(samples, at, copies))];
  const seen = ahead.map((key, row) => trained.has(key) || trained.has(behind[row]));
  covered(samples, train).forEach((used, row) => {
    for (const key of used ? [ahead[row], behind[row]] : []) if (key) trained.add(key);
  });
  return [train, late.filter((at) => !touches(samples, at, seen))];
}

/** Where windows of different classes share rows across the parts, the commoner class gives way. */
function apart(samples: Samples, [train, validation]: number[][]): number[][] {
  const trainedRows = covered(samples, train);
  if (!validation.some((at) => touches(samples, at, trainedRows))) return [train, validation];
  const labels = classesOf(samples);
  const size = (label: number) => labels.filter((other) => other === label).length;
  let kept: number[][] = [[], []];
  for (const label of [...new Set(labels)].sort((one, other) => size(one) - size(other) || one - other)) {
    const taken = kept.map((part) => covered(samples, part));
    kept = [train, validation].map((part, side) => [
      ...kept[side],
      ...part.filter((at) => labels[at] === label && !touches(samples, at, taken[1 - side])),
    ]);
  }
  return kept;
}

/** Rows that were trained on give nothing away as a forecast's past, or as an anomaly detector's. */
function byTrainRows({ rows, table, count }: Samples): number[][] {
  const [{ horizon, objective }, late] = [table, table.late!];
  const last = (position: number) => rows[position] + (table.window || 1) - 1;
  const first = (position: number) =>
    horizon || objective === "anomaly" ? last(position) + Math.min(horizon, 1) : rows[position];
  const train = range(count).filter((at) => !late[last(at) + horizon]);
  if (!train.length)
    throw new EdgeflError("None of its samples lies within the first data.train_rows rows. Raise that.");
  return [train, range(count).filter((at) => late[first(at)])];
}

/** A log gives the end of each class, and windows that share rows with it are in neither part. Others give at random. */
function byPosition(samples: Samples, { validation: share, seed }: Settings): number[][] {
  const { rows, table } = samples;
  const order = table.timed ? range(rows.length).sort((a, b) => rows[a] - rows[b]) : shuffled(rows.length, seed, 0);
  const byClass = samples.classes.map((): number[] => []);
  const labels = classesOf(samples);
  for (const position of order) byClass[labels[position]].push(position);
  const cuts = byClass.map((members) => {
    const cut = Math.max(1, members.length - Math.max(1, roundHalfEven(share * members.length)));
    const starts = members.map((position) => rows[position]);
    return table.timed ? withoutOverlap(starts, samples.span, cut) : [cut, cut];
  });
  return [
    byClass.flatMap((members, label) => members.slice(0, cuts[label][0])),
    byClass.flatMap((members, label) => members.slice(cuts[label][1])),
  ];
}

/** Where training ends and validation starts: at `cut`, or later if training would otherwise be left nothing. */
function withoutOverlap(starts: number[], length: number, cut: number): number[] {
  cut = Math.max(cut, starts.filter((start) => start < starts[0] + length).length);
  return [cut < starts.length ? starts.filter((start) => start + length <= starts[cut]).length : cut, cut];
}
