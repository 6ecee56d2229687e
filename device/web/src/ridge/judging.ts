/** What a device makes of a frozen model that has been solved. A phone makes no personal correction of it. */

import type { Samples } from "../data/samples.ts";
import { Section } from "../protocol/tasks.ts";
import type { Assignment } from "../training/assignment.ts";
import { outputsOf } from "../training/inference.ts";
import type { Program, Values } from "../training/program.ts";
import { OwnDetector } from "./detector.ts";
import { fitted } from "./fit.ts";

/** Values that have not learnt from the validation part. It adds what the device's own detector shows to the reply. */
export async function toJudge(work: Assignment): Promise<Values> {
  const [program, { validation }] = [work.shop.program(), work.shop.parts()];
  if (!program.detects) return { ...work.values(), weights: fitted(work.blobs, "validated", program.count("weights")) };
  const detector = await OwnDetector.of(work, true);
  const values = detector.values();
  work.add(Section.BlockThresholds, detector.fleetThresholds());
  if (validation.labels.includes(1)) {
    // Only labelled faults can tell which of two detectors is the better.
    const alone = await shareWrong(program, detector.values(true), validation);
    const joined = await shareWrong(program, values, validation);
    work.add(Section.Comparison, Float64Array.of(alone, joined, joined, 0));
  }
  return values;
}

/** Those of the model that it is to keep. */
export async function toKeep(work: Assignment): Promise<Values> {
  return work.shop.program().detects ? (await OwnDetector.of(work, false)).values() : work.values();
}

async function shareWrong(program: Program, values: Values, samples: Samples): Promise<number> {
  let [known, wrong] = [0, 0];
  for await (const { label, scores } of outputsOf(program, values, samples)) {
    if (label >= 0) [known, wrong] = [known + 1, wrong + Number(scores[0] > 1 !== (label === 1))];
  }
  return wrong / known;
}
