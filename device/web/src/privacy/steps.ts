/** What a coordinator says at each step of secure aggregation, as a MASKING blob (docs/internals/protocol.md). */

import { concatBytes, utf8ToBytes } from "@noble/hashes/utils.js";
import { ProtocolError } from "../errors.ts";
import { range } from "../numbers.ts";
import { counted, Cursor, digest, f64, fixed, repeated, struct, u32, u8, type Value } from "../protocol/wire.ts";

export const KEY = 32;
const FORMAT = 1;
const SEALED = 80; // two shares, and the cipher's tag
const [MOST_DEVICES, MOST_HOLDERS] = [1 << 20, 1024];

/** The devices of one sum, numbered around a ring. Each has `reach` neighbours on each side. */
const group = struct({ session: digest, size: u32, reach: u32, least: u32, sharers: u32 });
const scales = counted(struct({ width: u8, factor: f64 }));
const inbox = repeated(struct({ sender: u32, shares: fixed(SEALED) }));

export type Group = Value<typeof group>;

/** What the units of a sum belong to. */
export enum Form {
  Plain,
  Values,
  Triangles,
}

export interface Share {
  kind: "share";
  group: Group;
  position: number;
  keys: Uint8Array[]; // each holder's two
}

export interface Upload {
  kind: "upload";
  session: string;
  scales: Value<typeof scales>; // each vector's width in bytes, and what to multiply it by before rounding
  form: Form;
  units: number[];
  sealed: Map<number, Uint8Array>; // by sender
}

export interface Unmask {
  kind: "unmask";
  session: string;
  survivors: number[];
}

export type Step = { kind: "start" } | Share | Upload | Unmask;

/** Those that hold shares of that device's secrets: itself and its neighbours. */
export function holdersOf({ size, reach }: Group, position: number): number[] {
  return 2 * reach + 1 >= size ? range(size) : range(2 * reach + 1).map((at) => (position + size - reach + at) % size);
}

/** Over half, so that no two sets of holders can open one secret each of the same device. */
export function thresholdOf({ size, reach }: Group): number {
  return (Math.min(2 * reach + 1, size) >> 1) + 1;
}

/** Goes into every agreed key, so that devices which were told different things cannot work together. */
export function contextOf(own: Group, purpose: string): Uint8Array {
  return concatBytes(utf8ToBytes(`edgefl ${purpose}`), u8.write(FORMAT), group.write(own));
}

export function readStep(data: Uint8Array): Step {
  const cursor = new Cursor(data);
  const step = u8.read(cursor) === FORMAT ? u8.read(cursor) : undefined;
  if (step === 0) return { kind: "start" };
  if (step === 1) return readShare(cursor);
  if (step === 2) return readUpload(cursor);
  if (step === 3 && cursor.remaining <= 16 + MOST_DEVICES / 8) {
    const [session, flags] = [digest.read(cursor), cursor.take(cursor.remaining)];
    const survivors = range(8 * flags.length).filter((at) => (flags[at >> 3] >> (at & 7)) & 1);
    return { kind: "unmask", session, survivors };
  }
  throw new ProtocolError("this step of secure aggregation is unknown here. Load the page again");
}

function readShare(cursor: Cursor): Share {
  const [own, position] = [group.read(cursor), u32.read(cursor)];
  const { size, reach, least, sharers } = own;
  const sized = position < size && size <= MOST_DEVICES && reach > 0 && reach < MOST_HOLDERS / 2;
  if (!sized || !sharers || sharers > least || least > size) {
    throw new ProtocolError("the group of a masked sum is out of range");
  }
  return { kind: "share", group: own, position, keys: holdersOf(own, position).map(() => cursor.take(2 * KEY)) };
}

function readUpload(cursor: Cursor): Upload {
  const head = struct({ session: digest, scales, form: u8 }).read(cursor);
  const units = repeated(f64).read(new Cursor(cursor.take(8 * u32.read(cursor))));
  const sound = [...units, ...head.scales.map(({ factor }) => factor)].every((one) => one > 0 && one < Infinity);
  if (!sound || !(head.form in Form) || head.scales.some(({ width }) => ![2, 3, 4, 8].includes(width))) {
    throw new ProtocolError("the scale of a masked sum is out of range");
  }
  const sealed = new Map(inbox.read(cursor).map(({ sender, shares }) => [sender, shares]));
  return { kind: "upload", ...head, units, sealed };
}
