/** The samples that a coordinator shares with its devices, which travel as safetensors. */

import { ProtocolError } from "../errors.ts";
import { product } from "../numbers.ts";
import { tensorsIn } from "../protocol/tensors.ts";
import { floatsOf } from "../protocol/wire.ts";
import type { Dataset, Samples } from "./samples.ts";

/** A device's samples followed by those of a SHARED_SAMPLES blob. */
export function withShared(own: Samples, blob: Uint8Array): Dataset {
  const { x, y } = tensorsIn(blob);
  const labels = new Uint32Array(new Uint8Array(y.data).buffer);
  if (
    String(x.shape) !== String([labels.length, ...own.shape]) ||
    labels.some((label) => label >= own.classes.length)
  ) {
    throw new ProtocolError("the shared samples have another shape, or other classes, than this device's");
  }
  const values = x.dtype === "U8" ? Float32Array.from(x.data) : floatsOf(x.data, product(x.shape));
  const size = product(own.shape);
  return {
    labels: [...own.labels, ...labels],
    sample(position) {
      const index = position - own.labels.length;
      return index < 0 ? own.sample(position) : values.subarray(index * size, (index + 1) * size);
    },
  };
}
