/** The constants that a device works out from its own training part: its scaling, and its alarm's threshold. */

import type { Samples } from "../data/samples.ts";
import { TellableError } from "../errors.ts";
import { range } from "../numbers.ts";
import { channelSums } from "./describe.ts";
import { outputsOf } from "./inference.ts";
import type { Program, Values } from "./program.ts";

const MOST_SCORED = 1024;
const LEAST_THRESHOLD = 1e-12;

const sumsOf = new WeakMap<Samples, Float64Array>();

/** It changes `values`. A constant channel gets a deviation that does no harm. */
export function setOwnScaling(program: Program, { constants }: Values, train: Samples): void {
  if (!program.header.own_scaling || !train.count) return;
  const [[channels], sums] = [train.shape, sumsOf.get(train) ?? channelSums(train)];
  sumsOf.set(train, sums);
  for (const channel of range(channels)) {
    const mean = sums[channel] / train.count;
    const deviation = Math.sqrt(Math.max(sums[channels + channel] / train.count - mean ** 2, 0));
    const constant = deviation <= Math.max(5e-7 * Math.abs(mean), 1e-30);
    [constants[channel], constants[channels + channel]] = [mean, constant ? Math.max(Math.abs(mean), 1) : deviation];
  }
}

/** It changes `values`, and returns the threshold if the program has one: a margin times a quantile of the errors. */
export async function setOwnThreshold(program: Program, values: Values, train: Samples): Promise<number[]> {
  if (!program.detects) return [];
  if (program.frozen) return [...program.constant(values, "<threshold>")]; // its weights hold the device's own
  if (!train.count) throw new TellableError("it has no training samples to set its threshold from");
  const [threshold, [quantile], [margin]] = ["<threshold>", "<quantile>", "<margin>"].map((name) =>
    program.constant(values, name),
  );
  const count = Math.min(train.count, MOST_SCORED);
  const scored = train.subset(range(count).map((index) => Math.floor((index * train.count) / count)));
  const errors = [];
  threshold[0] = 1;
  for await (const { scores } of outputsOf(program, values, scored)) errors.push(scores[0]);
  if (!errors.every(Number.isFinite)) {
    throw new TellableError("the model's errors are no longer finite. Lower training.learning_rate");
  }
  const rank = Math.min(Math.max(Math.ceil(quantile * count - 0.001), 1), count);
  threshold[0] = Math.max(margin * errors.sort((one, other) => one - other)[rank - 1], LEAST_THRESHOLD);
  return [...threshold];
}
