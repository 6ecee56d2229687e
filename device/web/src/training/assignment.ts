/** One task in hand: what its blobs stand for, and the sections of its reply so far. */

import type { Parts } from "../data/parts.ts";
import type { Dataset, Samples } from "../data/samples.ts";
import { ProtocolError } from "../errors.ts";
import { product, tally } from "../numbers.ts";
import { Side, type Batches } from "../privacy/batches.ts";
import { areReadings, onSides, summable, type Sided } from "../privacy/summable.ts";
import {
  notes,
  Option,
  Role,
  Section,
  type Blobs,
  type Reply,
  type Task,
  type Note,
  type Code,
} from "../protocol/tasks.ts";
import { bytesOf, floatsOf } from "../protocol/wire.ts";
import { setOwnScaling } from "./own.ts";
import type { ModelFile, Predictor } from "./predictor.ts";
import { rowsOf, type Program, type Values } from "./program.ts";
import type { State } from "./states.ts";
import type { Prototypes } from "./trainer.ts";

/** What outlives a task. */
export interface Workshop {
  readonly samples: Samples;
  readonly batches: Batches;
  parts(): Parts;
  program(): Program;
  /** The frozen encoder's features of the training part, computed once. */
  features(compute: () => Promise<Dataset>): Promise<Dataset>;
  stop(): Promise<boolean>;
}

export interface Done {
  reply: Partial<Reply>;
  state?: State; // after training
  model?: ModelFile; // after KEEP_MODEL
  predictor?: Predictor; // the weights that the task came with, once they have been trained
}

export class Assignment {
  readonly sections: Reply["sections"] = [];
  private readonly noted: Note[] = [];
  private sided?: Sided[];

  constructor(
    readonly task: Task,
    readonly blobs: Blobs,
    readonly state: State,
    readonly shop: Workshop,
  ) {}

  add(tag: Section, array: ArrayBufferView): void {
    this.sections.push({ tag, data: bytesOf(array) });
  }

  /** Tell the operator of so many samples, if there are any. */
  note(code: Code, amount: number): void {
    if (!amount) return;
    this.noted.push({ code, amount, text: "" });
    const others = this.sections.filter(({ tag }) => tag !== Section.Note);
    this.sections.splice(0, Infinity, ...others, noteSection(this.noted));
  }

  /** The training part, once the fleet has agreed on its classes. */
  get samples(): Samples {
    return this.blobs.has(Role.Classes) ? this.shop.parts().train : this.shop.samples;
  }

  /** The parts, the training part first, and where the floor lets each sample be summed. */
  summable(): Sided[] {
    const { shape, table } = this.samples;
    const program = this.blobs.has(Role.Program) ? this.shop.program() : undefined;
    const plain = areReadings(shape) || (!program?.frozen && program?.header.feature_width === product(shape));
    const byClass = table.objective === "classification" && plain && (!!program || this.wants(Option.ByClass));
    const allParts = program?.frozen ?? this.wants(Option.AllParts);
    return (this.sided ??= summable(this.shop.parts(), this.shop.batches, allParts, byClass));
  }

  /** What scores are measured on. Errors in numbers are sums of readings too; right answers are only counted. */
  get scored(): Samples {
    const [{ validation }, { classifies, frozen }] = [this.shop.parts(), this.shop.program()];
    if (validation.hasTargets) return onSides(this.summable()[1], (side) => side === Side.Validation);
    return classifies && frozen ? onSides(this.summable()[1], (side) => side !== Side.Training) : validation;
  }

  values(): Values {
    const program = this.shop.program();
    const weights = program.count("weights");
    const given = this.floats(Role.Model, weights + program.count("buffers"));
    const own = this.wants(Option.Personal) && this.state.personal ? program.widened(this.state.personal) : undefined;
    const model = own?.length === given.length ? own : given;
    const constants = this.floats(Role.Constants, program.count("constants"));
    const values = { weights: model.subarray(0, weights), buffers: model.subarray(weights), constants };
    setOwnScaling(program, values, this.samples);
    return values;
  }

  prototypes(): Prototypes | undefined {
    if (!this.blobs.has(Role.Prototypes)) return undefined;
    const { classes, feature_width: width } = this.shop.program().header;
    return rowsOf(this.floats(Role.Prototypes, classes * width), width).map((row) =>
      row.some(Number.isNaN) ? undefined : row,
    );
  }

  floats(role: Role, count: number): Float32Array {
    return floatsOf(blobOf(this.blobs, role), count);
  }

  addLabelCounts({ labels, classes }: Samples): void {
    if (this.wants(Option.LabelCounts)) this.add(Section.LabelCounts, tally(labels, classes.length));
  }

  wants(option: Option): boolean {
    return (this.task.options & option) !== 0;
  }
}

export function blobOf(blobs: Blobs, role: Role): Uint8Array {
  const blob = blobs.get(role);
  if (!blob) throw new ProtocolError(`the task names no ${Role[role]} blob`);
  return blob;
}

export function noteSection(all: Note[]): Reply["sections"][number] {
  const told = all.map(({ code, amount, column = "" }) => ({ code, amount, column: column.slice(0, 60), text: "" }));
  return { tag: Section.Note, data: notes.write(told) };
}

export function textSection(tag: Section, text: string): Reply["sections"][number] {
  return { tag, data: new TextEncoder().encode(text).subarray(0, 1000) };
}

export function joined({ weights, buffers }: Values): Float32Array {
  const model = new Float32Array(weights.length + buffers.length);
  model.set(weights);
  model.set(buffers, weights.length);
  return model;
}
