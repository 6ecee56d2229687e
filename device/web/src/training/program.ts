/** A compiled model, as docs/internals/programs.md specifies it, running on ONNX Runtime. */

import { Tensor, type InferenceSession } from "onnxruntime-web/wasm";
import { ProtocolError } from "../errors.ts";
import { product, range, sum } from "../numbers.ts";
import { Cursor, sized, u32 } from "../protocol/wire.ts";
import { drawFilters, type Bank } from "../ridge/filters.ts";
import { sessionOf } from "./runtime.ts";

const FORMATS = [1, 2]; // of a program that trains, and of a frozen one
const LOSSES = ["cross_entropy", "regression", "forecast", "anomaly"];
const PIECE_BYTES = 8 << 20;

type Slot = [name: string, shape: number[]];

interface Header {
  shape: number[];
  classes: number;
  feature_width: number;
  loss: string;
  metrics?: number;
  own_scaling?: boolean;
  weights: Slot[];
  buffers: Slot[];
  constants: Slot[];
  head: [weight: number, bias: number | null] | null;
  masks: [size: number, keep: number][];
  prototypes: boolean;
  cached_features: boolean;
  batch_statistics: boolean;
  sample_bytes: number;
  graphs: [name: string, length: number][];
  blocks?: [name: string, size: number][];
  banks?: Bank[];
}

export type Values = Record<"weights" | "buffers" | "constants", Float32Array>;
export type Feeds = Record<string, Tensor>;

export class Program {
  readonly header: Header;
  private readonly graphs: Map<string, Uint8Array>;
  private readonly filters: Feeds = {};
  private readonly sessions = new Map<string, InferenceSession>();

  constructor(data: Uint8Array) {
    const [cursor, decoder] = [new Cursor(data), new TextDecoder()];
    if (decoder.decode(cursor.take(4)) !== "EFLP" || !FORMATS.includes(u32.read(cursor))) {
      throw new ProtocolError("the program has a format that this page does not know. Load the page again");
    }
    this.header = JSON.parse(decoder.decode(sized(u32).read(cursor)));
    if (!LOSSES.includes(this.header.loss)) throw new ProtocolError(`the loss ${this.header.loss} is not known`);
    this.graphs = new Map(this.header.graphs.map(([name, length]) => [name, cursor.take(length)]));
    this.header.banks?.map(drawFilters).forEach(({ taps, cuts }, bank) => {
      Object.assign(this.filters, { [`taps${bank}`]: taps, [`cuts${bank}`]: cuts });
    });
  }

  /** How many samples go through a graph at once, where the choice is free. */
  get piece(): number {
    return Math.min(1024, Math.max(16, Math.floor(PIECE_BYTES / this.header.sample_bytes)));
  }

  get classifies(): boolean {
    return this.header.loss === "cross_entropy";
  }

  get detects(): boolean {
    return this.header.loss === "anomaly";
  }

  /** Its weights are solved for, from sums of its features. */
  get frozen(): boolean {
    return this.header.blocks !== undefined;
  }

  /** The constant of that name, as a view of `values`. */
  constant(values: Values, name: string): Float32Array {
    const index = this.header.constants.findIndex(([slot]) => slot === name);
    return this.feeds(values)[`constant${index}`].data as Float32Array;
  }

  count(vector: keyof Values): number {
    return sum(this.header[vector].map(([, shape]) => product(shape)));
  }

  /** Weights from before classes were added. Each new class gets the mean of the others' in the last layer. */
  widened(own: Float32Array): Float32Array {
    const [{ classes, head }, sizes] = [this.header, this.header.weights.map(([, shape]) => product(shape))];
    const slots = range(sizes.length).filter((slot) => head?.includes(slot));
    const added = ((sum(sizes) + this.count("buffers") - own.length) * classes) / sum(slots.map((slot) => sizes[slot]));
    if (!Number.isInteger(added) || added <= 0 || added >= classes) return own;
    for (const slot of slots) {
      const [start, width, known] = [sum(sizes.slice(0, slot)), sizes[slot] / classes, classes - added];
      const mean = range(width).map((at) => sum(range(known).map((row) => own[start + row * width + at])) / known);
      const end = start + known * width;
      own = Float32Array.from([...own.subarray(0, end), ...range(added).flatMap(() => mean), ...own.subarray(end)]);
    }
    return own;
  }

  /** An input for every slot. They are views, which follow changes to `values`. */
  feeds(values: Values): Feeds {
    const feeds = { ...this.filters };
    for (const kind of ["weight", "buffer", "constant"] as const) {
      let offset = 0;
      this.header[`${kind}s`].forEach(([, shape], index) => {
        feeds[`${kind}${index}`] = new Tensor(values[`${kind}s`].subarray(offset, (offset += product(shape))), shape);
      });
    }
    return feeds;
  }

  async run(graph: "gradient" | "forward" | "metrics", feeds: Feeds): Promise<Record<string, Float32Array>> {
    const session = this.sessions.get(graph) ?? (await this.open(graph));
    const outputs = Object.entries(
      await session.run(Object.fromEntries(session.inputNames.map((name) => [name, feeds[name]]))),
    );
    return Object.fromEntries(outputs.map(([name, tensor]) => [name, tensor.data as Float32Array]));
  }

  private async open(name: string): Promise<InferenceSession> {
    const graph = this.graphs.get(name);
    if (!graph) throw new ProtocolError(`the program has no ${name} graph`);
    const session = await sessionOf(graph);
    this.sessions.set(name, session);
    return session;
  }
}

/** One tensor of a row for each of `items`. */
export function stacked<T>(items: readonly T[], shape: number[], row: (item: T) => ArrayLike<number>): Tensor {
  const size = product(shape);
  const values = new Float32Array(items.length * size);
  items.forEach((item, index) => values.set(row(item), index * size));
  return new Tensor(values, [items.length, ...shape]);
}

export function rowsOf(values: Float32Array, width: number): Float32Array[] {
  return Array.from({ length: values.length / width }, (_, row) => values.subarray(row * width, (row + 1) * width));
}
