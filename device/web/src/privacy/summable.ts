/** Which of a device's samples its sums may cover (docs/privacy.md, "The floor"). */

import { distinctKeys } from "../data/keys.ts";
import { withoutFaults, type Parts } from "../data/parts.ts";
import type { Samples } from "../data/samples.ts";
import { range } from "../numbers.ts";
import { Side, sidesOf, type Batches } from "./batches.ts";

const SHORT_WINDOW = 4; // rows, each of which is a feature as it is

/** A part, and for each of its samples the key, whether it has all of its targets, and the side where it is summed. */
export interface Sided {
  samples: Samples;
  keys: number[];
  complete: boolean[];
  sides: Side[];
}

/** Whether the features of such a sample are its readings themselves. */
export function areReadings([, length = 1]: number[]): boolean {
  return length <= SHORT_WINDOW;
}

/**
 * The training part, the validation part, and with `allParts` the samples between them. Then sums grow over all that a
 * model may learn from. Otherwise each is taken anew, of one part.
 */
export function summable(own: Parts, batches: Batches, allParts: boolean, byClass: boolean): Sided[] {
  const { objective, late } = own.train.table;
  const [joint, detects] = [allParts && !late, objective === "anomaly"]; // rows past data.train_rows are a test
  const parts = [own.train, withoutFaults(own.validation), ...(joint ? [own.between] : [])];
  const usual = [Side.Training, joint && detects ? Side.Training : Side.Validation, Side.Between];
  const keys = distinctKeys(parts);
  const candidates = parts.map((part, index) =>
    keys.splice(0, part.count).map((key, at) => ({
      key,
      group: byClass ? part.labels[at] : 0,
      wanted: usual[index],
      fit: !(allParts && part.hasTargets && part.targets(at).some(Number.isNaN)),
    })),
  );
  const fit = candidates.flat().filter((one) => one.fit);
  const sides = new Map(sidesOf(batches, fit, joint).map((side, at) => [fit[at], side]));
  return candidates.map((each, index) => ({
    samples: parts[index],
    keys: each.map(({ key }) => key),
    complete: each.map(({ fit }) => fit),
    sides: each.map((one) => sides.get(one) ?? Side.Held),
  }));
}

/** Those of the part whose side is wanted. */
export function onSides({ samples, sides }: Sided, wanted: (side: Side) => boolean): Samples {
  return samples.subset(range(samples.count).filter((at) => wanted(sides[at])));
}
