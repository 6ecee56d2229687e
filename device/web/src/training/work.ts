/** A device's work: (task, state) -> (reply, state), as "Tasks" in docs/protocol.md specifies it. */

import type { Parts } from "../data/parts.ts";
import type { Dataset, Samples } from "../data/samples.ts";
import { withShared } from "../data/shared.ts";
import { EdgeflError, ProtocolError } from "../errors.ts";
import { sum, tally } from "../numbers.ts";
import { pack, unpack } from "../protocol/codecs.ts";
import { COMPACT, Kind, Option, Remark, Role, Section, type Blobs, type Reply, type Task } from "../protocol/tasks.ts";
import { bytesOf, Cursor, floatsOf, names, repeated, struct, u32 } from "../protocol/wire.ts";
import { channelSums, valueHistograms } from "./describe.ts";
import { classStatistics, featuresOf, outputsOf, score, scoresOf } from "./inference.ts";
import { effectiveSteps } from "./optimizers.ts";
import { checkModelFile, type ModelCard, type ModelFile, type Predictor } from "./predictor.ts";
import { rowsOf, type Program, type Values } from "./program.ts";
import type { State } from "./states.ts";
import { train, type Prototypes, type Trained } from "./trainer.ts";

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

const fileLayout = repeated(struct({ offset: u32, length: u32 }));

export function blobOf(blobs: Blobs, role: Role): Uint8Array {
  const blob = blobs.get(role);
  if (!blob) throw new ProtocolError(`the task names no ${Role[role]} blob`);
  return blob;
}

export class Work {
  private readonly sections: Reply["sections"] = [];

  constructor(
    private readonly task: Task,
    private readonly blobs: Blobs,
    private readonly state: State,
    private readonly shop: Workshop,
  ) {}

  async perform(): Promise<Done> {
    const done = await this.dispatch();
    return { ...done, predictor: this.predictor(), reply: { ...done.reply, sections: this.sections } };
  }

  private async dispatch(): Promise<Done> {
    switch (this.task.kind as Kind) {
      case Kind.Describe:
        return this.describe();
      case Kind.Train:
        return this.train();
      case Kind.Evaluate:
        return this.evaluate();
      case Kind.ClassStatistics:
        await this.addStatistics(this.values());
        return { reply: { samples: this.shop.parts().train.labels.length } };
      case Kind.KeepModel:
        return this.keepModel();
    }
  }

  private describe(): Done {
    const agreed = this.blobs.has(Role.Classes);
    const { samples } = this;
    this.add(Section.Shape, Uint32Array.from(samples.shape));
    if (!agreed) {
      this.add(Section.Classes, names.write([...samples.classes]));
      this.add(Section.Columns, names.write(samples.table.columns));
    }
    this.addLabelCounts(samples);
    if (this.wants(Option.ChannelSums)) this.add(Section.ChannelSums, channelSums(samples));
    if (this.blobs.has(Role.HistogramScale)) {
      this.add(Section.Histograms, valueHistograms(samples, this.floats(Role.HistogramScale, 2 * samples.shape[0])));
    }
    return { reply: { samples: samples.labels.length } };
  }

  private async train(): Promise<Done> {
    const [{ recipe, later }, { bits }] = [this.task, this];
    const [program, start] = [this.shop.program(), this.values()];
    const data = await this.trainingData(start);
    const control = this.blobs.has(Role.Control) ? this.floats(Role.Control, start.weights.length) : undefined;
    const correction = control?.map((value, i) => value - (this.state.control?.[i] ?? 0));
    const [prototypes, stop] = [this.prototypes(), this.shop.stop];
    const trained = await train({ program, start, data, recipe, ...later, correction, prototypes, stop });
    const { values: end, steps, loss, cutShort } = trained;
    if (!end.weights.every(Number.isFinite) || !end.buffers.every(Number.isFinite)) {
      throw new EdgeflError("training diverged: the weights are no longer finite. Lower training.learning_rate");
    }
    this.addStrays();
    const state = {
      ...this.state,
      ...(this.wants(Option.Personal) ? { personal: joined(end) } : this.addUpdate(start, end)),
      ...(control && this.addControlChange(control, start, trained)),
    };
    if (this.wants(Option.ClassMeans)) await this.addStatistics(end);
    return {
      reply: { remarks: cutShort ? Remark.CutShort : 0, bits, samples: data.labels.length, steps, loss },
      state,
    };
  }

  private async trainingData(values: Values): Promise<Dataset> {
    const [program, own, shared] = [this.shop.program(), this.shop.parts().train, this.blobs.get(Role.SharedSamples)];
    if (program.header.cached_features) return this.shop.features(() => featuresOf(outputsOf(program, values, own)));
    return shared ? withShared(own, shared) : own;
  }

  private addUpdate(start: Values, end: Values): State {
    const { lineage } = this.task;
    const residual = this.state.lineage === lineage ? this.state.residual : undefined;
    const update = end.weights.map((weight, i) => Math.fround(weight - start.weights[i]) + (residual?.[i] ?? 0));
    const sent = this.addVector(Section.Update, update);
    this.add(Section.Buffers, end.buffers);
    return { lineage, residual: update.map((value, i) => value - sent[i]) };
  }

  private addControlChange(control: Float32Array, start: Values, { values: end, steps }: Trained): State {
    const distance = this.task.recipe.learningRate * effectiveSteps(steps, this.task.recipe.momentum);
    const change = control.map((value, i) => (start.weights[i] - end.weights[i]) / distance - value);
    // Move by what was sent rather than what was meant, so that the fleet's control stays our mean.
    const sent = this.addVector(Section.ControlChange, change);
    return { control: sent.map((value, i) => value + (this.state.control?.[i] ?? 0)) };
  }

  private async evaluate(): Promise<Done> {
    const samples = this.shop.parts()[this.wants(Option.OnTrainingPart) ? "train" : "validation"];
    const outputs = outputsOf(this.shop.program(), this.values(), samples);
    const { correct, loss } = await score(outputs, samples.classes.length, this.prototypes());
    this.add(Section.Correct, this.wants(Option.LabelCounts) ? correct : Uint32Array.of(sum([...correct])));
    this.addLabelCounts(samples);
    return { reply: { samples: samples.labels.length, loss: loss / Math.max(samples.labels.length, 1) } };
  }

  private async addStatistics(values: Values): Promise<void> {
    const [program, samples, scatter] = [
      this.shop.program(),
      this.shop.parts().train,
      this.wants(Option.FeatureScatter),
    ];
    const found = await classStatistics(outputsOf(program, values, samples), program.header.feature_width, scatter);
    this.add(Section.HeldClasses, found.held);
    this.add(Section.ClassMeans, found.means);
    this.addLabelCounts(samples);
    if (scatter) this.add(Section.FeatureScatter, found.scatter);
  }

  private async keepModel(): Promise<Done> {
    const model = { ...this.card(), file: this.modelFile(), final: !this.wants(Option.Interim) };
    await checkModelFile(model, this.samples.sample(0));
    return { reply: {}, model };
  }

  private predictor(): Predictor | undefined {
    const { kind, round } = this.task;
    const trained = kind === Kind.Train ? round - 1 : round;
    if ((kind !== Kind.Train && kind !== Kind.Evaluate) || trained < 1) return undefined;
    const [program, values, prototypes] = [this.shop.program(), this.values(), this.prototypes()];
    const predict = async (x: Float32Array) => {
      const { value } = await outputsOf(program, values, { labels: [0], sample: () => x }).next();
      return Float32Array.from(scoresOf(value, prototypes));
    };
    return { card: { ...this.card(), round: trained }, predict };
  }

  private card(): ModelCard {
    const { shape, classes, table } = this.samples;
    return { round: this.task.round, shape, columns: table.columns, outputs: [...classes] };
  }

  private modelFile(): Uint8Array {
    const file = new Uint8Array(blobOf(this.blobs, Role.ModelFile));
    if (!this.wants(Option.Personal) || !this.state.personal) return file;
    const own = new Cursor(bytesOf(this.state.personal));
    for (const { offset, length } of fileLayout.read(new Cursor(blobOf(this.blobs, Role.ModelFileLayout)))) {
      const tensor = own.take(length);
      if (offset) file.set(tensor, offset);
    }
    if (own.remaining) throw new ProtocolError("the model file does not fit this device's own weights");
    return file;
  }

  private addStrays(): void {
    const strays = this.shop
      .parts()
      .strays.slice(0, 10)
      .map(([name, count]) => `"${name}" (${count})`);
    const note = `left out samples of classes that are new since the start: ${strays.join(", ")}. Start a new run to learn them`;
    if (strays.length) this.sections.push(textSection(Section.Note, note));
  }

  private addLabelCounts({ labels, classes }: Samples): void {
    if (this.wants(Option.LabelCounts)) this.add(Section.LabelCounts, tally(labels, classes.length));
  }

  /** Add the values in the task's codec, and return what the coordinator will make of them. */
  private addVector(tag: Section, values: Float32Array): Float32Array {
    const packed = pack(values, this.bits);
    this.add(tag, packed);
    return unpack(new Cursor(packed), values.length, this.bits);
  }

  private add(tag: Section, array: ArrayBufferView): void {
    this.sections.push({ tag, data: bytesOf(array) });
  }

  /** The training part, once the fleet has agreed on its classes. */
  private get samples(): Samples {
    return this.blobs.has(Role.Classes) ? this.shop.parts().train : this.shop.samples;
  }

  private values(): Values {
    const program = this.shop.program();
    const weights = program.count("weights");
    const given = this.floats(Role.Model, weights + program.count("buffers"));
    const own = this.wants(Option.Personal) ? this.state.personal : undefined;
    const model = own?.length === given.length ? own : given;
    const constants = this.floats(Role.Constants, program.count("constants"));
    return { weights: model.subarray(0, weights), buffers: model.subarray(weights), constants };
  }

  private prototypes(): Prototypes | undefined {
    if (!this.blobs.has(Role.Prototypes)) return undefined;
    const { classes, feature_width: width } = this.shop.program().header;
    return rowsOf(this.floats(Role.Prototypes, classes * width), width).map((row) =>
      row.some(Number.isNaN) ? undefined : row,
    );
  }

  private floats(role: Role, count: number): Float32Array {
    return floatsOf(blobOf(this.blobs, role), count);
  }

  private get bits(): number {
    return this.task.bits === COMPACT ? 4 : this.task.bits;
  }

  private wants(option: Option): boolean {
    return (this.task.options & option) !== 0;
  }
}

export function textSection(tag: Section, text: string): Reply["sections"][number] {
  return { tag, data: new TextEncoder().encode(text).subarray(0, 1000) };
}

function joined({ weights, buffers }: Values): Float32Array {
  const model = new Float32Array(weights.length + buffers.length);
  model.set(weights);
  model.set(buffers, weights.length);
  return model;
}
