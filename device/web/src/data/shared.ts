/** The samples that a coordinator shares with its devices, which travel as safetensors. */

import { ProtocolError } from "../errors.ts";
import { product } from "../numbers.ts";
import { Cursor, floatsOf, u64 } from "../protocol/wire.ts";
import type { Dataset, Samples } from "./samples.ts";

type Header = Record<"x" | "y", { dtype: string; shape: number[]; data_offsets: [number, number] }>;

/** A device's samples followed by those of a SHARED_SAMPLES blob. */
export function withShared(own: Samples, blob: Uint8Array): Dataset {
  const cursor = new Cursor(blob);
  const { x, y }: Header = JSON.parse(new TextDecoder().decode(cursor.take(Number(u64.read(cursor)))));
  const body = cursor.take(cursor.remaining);
  const labels = new Uint32Array(new Uint8Array(body.subarray(...y.data_offsets)).buffer);
  if (
    String(x.shape) !== String([labels.length, ...own.shape]) ||
    labels.some((label) => label >= own.classes.length)
  ) {
    throw new ProtocolError("the shared samples have another shape, or other classes, than this device's");
  }
  const stored = body.subarray(...x.data_offsets);
  const values = x.dtype === "U8" ? Float32Array.from(stored) : floatsOf(stored, product(x.shape));
  const size = product(own.shape);
  return {
    labels: [...own.labels, ...labels],
    sample(position) {
      const index = position - own.labels.length;
      return index < 0 ? own.sample(position) : values.subarray(index * size, (index + 1) * size);
    },
  };
}
