/** The messages that steer a run. docs/internals/protocol.md specifies them. */

import { ProtocolError } from "../errors.ts";
import { task } from "./tasks.ts";
import { counted, Cursor, digest, remainder, repeated, struct, text, u16, u32, u64, u8, versioned } from "./wire.ts";
import type { Layout, Value } from "./wire.ts";

export const WINDOW = 8; // chunks outstanding in one transfer
const MIN_CHUNK = 256;
const MAX_CHUNK = 65536;

export enum Presence {
  Ready = 1,
  Reconnected = 2,
  Leaving = 4,
}

export enum Status {
  Running,
  Finished,
  Failed,
  Refused,
  Stopped,
}

/** Those that the page has. */
export enum Capability {
  Describe,
  Train,
  Evaluate,
  ClassStatistics,
  ReaderSettings,
  ModelFile,
  Momentum,
  Adam,
  ProximalTerm,
  ControlVariate,
  Prototypes,
  PersonalModel,
  SharedSamples = 13,
  FeatureScatter = 15,
  ValueHistograms,
  CachedFeatures,
  GradientClipping = 24,
  LabelOffset,
  SecureAggregation = 27,
  FeatureSums = 30,
}

const layouts = {
  hello: versioned(
    struct({
      presence: u8,
      boot: u32,
      session: u32,
      task: u64,
      maxChunk: u32,
      memory: u64,
      program: digest,
      capabilities: counted(u8),
      model: text,
      extras: repeated(struct({ tag: u8, text })),
    }),
  ),
  welcome: versioned(
    struct({ status: u8, session: u32, run: u64, heartbeat: u16, text }),
    ({ status, session, heartbeat }) => status in Status && session > 0 && heartbeat > 0,
  ),
  task,
  offer: versioned(struct({ task: u64, length: u32, digest })),
  pull: versioned(
    struct({ digest, offset: u32, length: u32, chunk: u32 }),
    ({ length, chunk }) => chunk >= MIN_CHUNK && chunk <= MAX_CHUNK && length > 0 && length <= WINDOW * chunk,
  ),
  chunk: versioned(
    struct({ digest, offset: u32, data: remainder }),
    ({ data }) => data.length > 0 && data.length <= MAX_CHUNK,
  ),
  ack: versioned(struct({ task: u64 })),
  claim: versioned(struct({ boot: u32, settled: u8 })),
};

type Bodies = { [Kind in keyof typeof layouts]: Value<(typeof layouts)[Kind]> };
export type Message = { [Kind in keyof Bodies]: { kind: Kind; body: Bodies[Kind] } }[keyof Bodies];
export type Hello = Bodies["hello"];
export type Welcome = Bodies["welcome"];
export type Offer = Bodies["offer"];
export type Pull = Bodies["pull"];
export type Chunk = Bodies["chunk"];

export function encode({ kind, body }: Message): Uint8Array {
  return (layouts[kind] as Layout<unknown>).write(body);
}

/** The message that arrived on a topic of that kind. Bytes after the known fields are ignored. */
export function decode(kind: string, payload: Uint8Array): Message {
  if (!Object.hasOwn(layouts, kind)) throw new ProtocolError("it is of an unknown kind");
  return { kind, body: layouts[kind as keyof Bodies].read(new Cursor(payload)) } as Message;
}
