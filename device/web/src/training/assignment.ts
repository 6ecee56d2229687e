/** One task in hand: what its blobs stand for, and the sections of its reply so far. */

import type { Parts } from "../data/parts.ts";
import type { Dataset, Samples } from "../data/samples.ts";
import { ProtocolError } from "../errors.ts";
import { tally } from "../numbers.ts";
import { notes, Option, Role, Section, type Blobs, type Reply, type Task, type Note } from "../protocol/tasks.ts";
import { bytesOf, floatsOf } from "../protocol/wire.ts";
import { setOwnScaling } from "./own.ts";
import type { ModelFile, Predictor } from "./predictor.ts";
import { rowsOf, type Program, type Values } from "./program.ts";
import type { State } from "./states.ts";
import type { Prototypes } from "./trainer.ts";

/** What outlives a task. */
export interface Workshop {
  readonly samples: Samples;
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

  constructor(
    readonly task: Task,
    readonly blobs: Blobs,
    readonly state: State,
    readonly shop: Workshop,
  ) {}

  add(tag: Section, array: ArrayBufferView): void {
    this.sections.push({ tag, data: bytesOf(array) });
  }

  /** The training part, once the fleet has agreed on its classes. */
  get samples(): Samples {
    return this.blobs.has(Role.Classes) ? this.shop.parts().train : this.shop.samples;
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
