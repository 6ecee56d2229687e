/** Blobs in the safetensors format. */

import { Cursor, u64 } from "./wire.ts";

export interface StoredTensor {
  dtype: string;
  shape: number[];
  data: Uint8Array;
}

type Header = Record<string, Omit<StoredTensor, "data"> & { data_offsets: [number, number] }>;

export function tensorsIn(blob: Uint8Array): Record<string, StoredTensor> {
  const cursor = new Cursor(blob);
  const header: Header = JSON.parse(new TextDecoder().decode(cursor.take(Number(u64.read(cursor)))));
  const body = cursor.take(cursor.remaining);
  return Object.fromEntries(
    Object.entries(header).map(([name, one]) => [name, { ...one, data: body.subarray(...one.data_offsets) }]),
  );
}
