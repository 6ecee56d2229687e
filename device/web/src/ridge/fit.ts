/** The FIT blob: what a device needs beside a frozen model, to judge it fairly and to fit one of its own. */

import { ProtocolError } from "../errors.ts";
import { Role, type Blobs } from "../protocol/tasks.ts";
import { tensorsIn } from "../protocol/tensors.ts";
import { floatsOf } from "../protocol/wire.ts";

/** `validated` is the weights that the training parts alone give, and `covariances` a detector's blocks, end to end. */
export function fitted(blobs: Blobs, name: "validated" | "covariances", count: number): Float32Array {
  try {
    return floatsOf(tensorsIn(blobs.get(Role.Fit)!)[name].data, count);
  } catch {
    throw new ProtocolError("the task's fit cannot be read, or is of another program");
  }
}
