/** Stands between a device's work and the network: it keeps back what is to be summed, and answers the steps of masking. */

import { concatBytes } from "@noble/hashes/utils.js";
import { ProtocolError } from "../errors.ts";
import { isSummed, Kind, Role, Section } from "../protocol/tasks.ts";
import { bytesOf } from "../protocol/wire.ts";
import type { Done } from "../training/assignment.ts";
import type { Memory } from "../training/states.ts";
import { Work } from "../training/work.ts";
import { contribution } from "./contribution.ts";
import { share, start, unmask, upload, type Answer, type Secrets } from "./masking.ts";
import { readStep, type Step } from "./steps.ts";

const OPEN = [Section.Note, Section.Classes, Section.AllSums, Section.HeldBack, Section.NothingNew];

/** Do the work. It changes the secrets in `memory`. */
export async function guarded(work: Work, memory: Memory): Promise<Done> {
  const { task, blobs, state, shop } = work;
  const step = blobs.has(Role.Masking) ? readStep(blobs.get(Role.Masking)!) : undefined;
  let data;
  if (task.kind === Kind.Masking) {
    [data, memory.secrets] = answer(memory.secrets, step, task.config.seed);
    return { reply: { sections: [{ tag: Section.Masking, data }] } };
  }
  if (!step || !isSummed(task)) return work.perform();
  const exact = new Work({ ...task, bits: 32 }, blobs, state, shop);
  const done = await exact.perform();
  const { vectors, exponents } = contribution(exact, done.reply.samples!);
  [data, memory.secrets] = start(vectors);
  const keys = { tag: Section.Masking, data: concatBytes(data, bytesOf(exponents)) };
  return {
    ...done,
    reply: { ...done.reply, sections: [...exact.sections.filter(({ tag }) => OPEN.includes(tag)), keys] },
  };
}

function answer(secrets: Secrets, step: Step | undefined, seed: number): Answer {
  if (step?.kind === "share") return share(secrets, step);
  if (step?.kind === "upload") return upload(secrets, step, seed);
  if (step?.kind === "unmask") return unmask(secrets, step);
  throw new ProtocolError("the task names no step of secure aggregation");
}
