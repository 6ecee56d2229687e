/** A task and its reply, as they travel. */

import { counted, digest, f32, i32, repeated, sized, struct, text, u16, u32, u64, u8, versioned } from "./wire.ts";
import type { Value } from "./wire.ts";

const MAX_BLOB = 256 * 1024 * 1024;
export const COMPACT = 1; // a codec that the page lacks

export enum Kind {
  Describe = 1,
  Train,
  Evaluate,
  ClassStatistics,
  KeepModel,
  Masking,
  FeatureSums,
}

export enum Option {
  LabelCounts = 1,
  ChannelSums = 2,
  Personal = 4,
  OnTrainingPart = 8,
  FeatureScatter = 16,
  ClassMeans = 32,
  Interim = 64,
  TargetSums = 128,
  Predictions = 256,
  AllSums = 512,
  Summed = 2048,
  Sketch = 4096,
  AllParts = 8192,
  ByClass = 16384,
  ListedClasses = 32768,
}

export enum Role {
  Classes = 1,
  Columns,
  Program,
  Constants,
  Model,
  ModelBase,
  ModelDifference,
  Control,
  Prototypes,
  SharedSamples,
  HistogramScale,
  ModelFile,
  ModelFileLayout,
  Masking = 16,
  Fit = 19,
  ClassScores = 22,
}

export enum Optimizer {
  Sgd,
  Adam,
}

export enum Section {
  Error = 1,
  Note,
  Shape,
  Classes,
  Columns,
  LabelCounts,
  ChannelSums,
  Histograms,
  Update,
  Buffers,
  ControlChange,
  Correct,
  HeldClasses,
  ClassMeans,
  FeatureScatter,
  Metrics,
  TargetSums,
  Masking,
  Predictions,
  LostClasses,
  FeatureSums = 22,
  TrainingSums,
  Comparison,
  BlockThresholds,
  AllSums = 27,
  HeldBack,
  NothingNew,
  NumberLabels = 32,
  Contradicted = 34,
}

export enum Remark {
  StateLost = 2,
  CutShort = 4,
  OwnFault = 32,
  Diverged = 64,
}

/** Of a note. */
export enum Code {
  Other,
  SamplesLeftOut = 2,
  ImpossibleValues = 6,
  UnknownClasses = 11,
  TargetsMissing = 16,
}

const config = struct({
  seed: u32,
  epochs: u32,
  batchSize: u32,
  maxSteps: u32,
  optimizer: u8,
  learningRate: f32,
  momentum: f32,
  weightDecay: f32,
  proximal: f32,
  prototypeWeight: f32,
  crop: u8,
  flip: u8,
  clip: f32,
  labelOffset: f32,
});

const blobName = struct({ role: u8, length: u32, digest });

export const task = versioned(
  struct({
    kind: u8,
    options: u16,
    round: u32,
    id: u64,
    after: u64,
    saved: u64,
    lineage: u32,
    seconds: f32,
    bits: u8,
    selector: u8,
    keep: f32,
    herdingKib: u32,
    config,
    blobs: counted(blobName),
  }),
  ({ kind, bits, seconds, config, blobs }) =>
    kind in Kind &&
    config.optimizer in Optimizer &&
    [COMPACT, 4, 8, 32].includes(bits) &&
    Math.min(config.epochs, config.batchSize) > 0 &&
    [seconds, ...Object.values(config)].every((number) => number >= 0 && number < Infinity) &&
    blobs.every(({ length }) => length <= MAX_BLOB),
);

export const reply = versioned(
  struct({
    remarks: u8,
    bits: u8,
    task: u64,
    samples: i32,
    steps: u32,
    loss: f32,
    seconds: f32,
    memoryKib: u32,
    temperature: f32,
    power: f32,
    sections: repeated(struct({ tag: u8, data: sized(u32) })),
  }),
);

export const notes = repeated(struct({ code: u8, amount: u32, column: text, text }));

/** Its text may quote the data, and stays on the phone. */
export type Note = Omit<Value<typeof notes>[number], "column"> & { column?: string };
export type TrainingConfig = Value<typeof config>;
export type BlobName = Value<typeof blobName>;
export type Task = Value<typeof task>;
export type Reply = Value<typeof reply>;
export type Blobs = ReadonlyMap<Role, Uint8Array>;

/** Whether it counts toward a round's quorum, and leaves state. */
export function contributes({ kind }: Task): boolean {
  return kind === Kind.Train || kind === Kind.FeatureSums;
}

/** Whether it sends anything that secure aggregation hides. A personal model itself never leaves. */
export function isSummed(task: Task): boolean {
  const { kind, options } = task;
  const stays = kind === Kind.Train && options & Option.Personal && !(options & Option.ClassMeans);
  return (contributes(task) && !stays) || kind === Kind.ClassStatistics || (options & Option.Summed) !== 0;
}

export function blobNamed(task: Task, role: Role): BlobName | undefined {
  return task.blobs.find((name) => name.role === role);
}
