/** The task that hands a model over. */

import { TellableError } from "../errors.ts";
import { Option, Role } from "../protocol/tasks.ts";
import { toKeep } from "../ridge/judging.ts";
import { blobOf, joined, type Assignment, type Done } from "./assignment.ts";
import { metadataOf } from "./metadata.ts";
import { setOwnThreshold } from "./own.ts";
import { checkedModel, filled } from "./predictor.ts";
import type { Values } from "./program.ts";

export async function keepModel(work: Assignment): Promise<Done> {
  const [file, final] = [await modelFile(work), !work.wants(Option.Interim)];
  return { reply: {}, model: await checkedModel(file, work.task.round, final, work.shop.samples) };
}

/** With the device's own weights, scaling and threshold, where it has any. */
async function modelFile(work: Assignment): Promise<Uint8Array> {
  const [file, layout] = [blobOf(work.blobs, Role.ModelFile), () => blobOf(work.blobs, Role.ModelFileLayout)];
  const holding = (values: Values) => filled(file, layout(), [joined(values), values.constants], joined(values).length);
  if (work.blobs.has(Role.Fit)) return holding(await toKeep(work));
  if (work.wants(Option.Personal) && !work.state.personal && metadataOf(file).get("trained") !== "true") {
    throw new TellableError("it has no trained weights of its own, so it does not take this model");
  }
  if (work.blobs.has(Role.Program)) {
    const values = work.values();
    await setOwnThreshold(work.shop.program(), values, work.samples);
    return holding(values);
  }
  const own = work.wants(Option.Personal) ? work.state.personal : undefined;
  return own ? filled(file, layout(), [own], own.length) : file;
}
