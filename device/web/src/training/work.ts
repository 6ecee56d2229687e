/** A device's work: (task, state) -> (reply, state), as "Tasks" in docs/protocol.md specifies it. */

import type { Parts } from "../data/parts.ts";
import type { Dataset, Samples } from "../data/samples.ts";
import { withShared } from "../data/shared.ts";
import { EdgeflError, JobError, ProtocolError } from "../errors.ts";
import { sum, tally } from "../numbers.ts";
import { pack, unpack } from "../protocol/codecs.ts";
import { COMPACT, Kind, Option, Remark, Role, Section, type Blobs, type Reply, type Task } from "../protocol/tasks.ts";
import { bytesOf, Cursor, floatsOf, names } from "../protocol/wire.ts";
import { channelSums, targetSums, valueHistograms } from "./describe.ts";
import { classStatistics, featuresOf, metricSums, outputsOf, score, scoresOf } from "./inference.ts";
import { metadataOf } from "./metadata.ts";
import { effectiveSteps } from "./optimizers.ts";
import { setOwnScaling, setOwnThreshold } from "./own.ts";
import { checkedModel, filled, type ModelFile, type Predictor } from "./predictor.ts";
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

const MOST_CONFUSED = 256; // classes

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
    return { ...done, reply: { ...done.reply, sections: this.sections } };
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
      this.addRareClasses(samples);
    }
    this.addLabelCounts(samples);
    if (this.wants(Option.ChannelSums)) this.add(Section.ChannelSums, channelSums(samples));
    const notes = agreed ? this.shop.parts().notes : [];
    if (notes.length) this.sections.push(textSection(Section.Note, notes.join("; ")));
    if (this.wants(Option.TargetSums)) this.add(Section.TargetSums, targetSums(samples));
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
      throw new JobError("training diverged: the weights are no longer finite. Lower training.learning_rate");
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
      predictor: program.header.loss === "anomaly" ? undefined : this.predictor(start, this.task.round - 1),
    };
  }

  private async trainingData(values: Values): Promise<Dataset> {
    const [program, own, shared] = [this.shop.program(), this.shop.parts().train, this.blobs.get(Role.SharedSamples)];
    if (program.header.cached_features) return this.shop.features(() => featuresOf(program, values, own));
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
    const [program, values] = [this.shop.program(), this.values()];
    const loss = await (program.classifies ? this.addAccuracy(values, samples) : this.addMetrics(values, samples));
    const reply = { samples: samples.count, loss: loss / Math.max(samples.count, 1) };
    return { reply, predictor: this.predictor(values, this.task.round) };
  }

  /** This and the next return the summed loss. */
  private async addAccuracy(values: Values, samples: Samples): Promise<number> {
    const [outputs, detailed] = [outputsOf(this.shop.program(), values, samples), this.wants(Option.LabelCounts)];
    const { correct, confusion, loss } = await score(outputs, samples.classes.length, this.prototypes());
    this.add(Section.Correct, detailed ? correct : Uint32Array.of(sum([...correct])));
    this.addLabelCounts(samples);
    if (detailed && this.wants(Option.Predictions) && correct.length <= MOST_CONFUSED)
      this.add(Section.Predictions, confusion);
    return loss;
  }

  private async addMetrics(values: Values, samples: Samples): Promise<number> {
    const threshold = await setOwnThreshold(this.shop.program(), values, this.samples);
    const sums = await metricSums(this.shop.program(), values, samples);
    this.add(Section.Metrics, Float64Array.of(...sums, ...threshold));
    return sums[0];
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
    const [file, final] = [await this.modelFile(), !this.wants(Option.Interim)];
    return { reply: {}, model: await checkedModel(file, this.task.round, final, this.shop.samples) };
  }

  /** Of values that have been trained for that many rounds. */
  private predictor(values: Values, round: number): Predictor | undefined {
    if (round < 1) return undefined;
    const [program, prototypes] = [this.shop.program(), this.prototypes()];
    const predict = async (x: Float32Array) => {
      const { value } = await outputsOf(program, values, { labels: [0], sample: () => x }).next();
      return Float32Array.from(scoresOf(value, prototypes));
    };
    const { shape, classes, table } = this.samples;
    const card = { round, shape, columns: table.columns, objective: table.objective, outputs: [...classes] };
    return { card, predict };
  }

  /** With the device's own weights, scaling and threshold, where it has any. */
  private async modelFile(): Promise<Uint8Array> {
    const [file, layout] = [blobOf(this.blobs, Role.ModelFile), () => blobOf(this.blobs, Role.ModelFileLayout)];
    if (this.wants(Option.Personal) && !this.state.personal && metadataOf(file).get("trained") !== "true") {
      throw new EdgeflError("it has no trained weights of its own, so it does not take this model");
    }
    if (this.blobs.has(Role.Program)) {
      const values = this.values();
      await setOwnThreshold(this.shop.program(), values, this.samples);
      return filled(file, layout(), [joined(values), values.constants], joined(values).length);
    }
    const own = this.wants(Option.Personal) ? this.state.personal : undefined;
    return own ? filled(file, layout(), [own], own.length) : file;
  }

  private addRareClasses({ table, labels, classes }: Samples): void {
    const counts = tally(labels, classes.length);
    const single = table.objective === "classification" && counts.some((count) => count >= 10);
    for (const [tag, found] of [
      [Section.LostClasses, table.lost ?? []],
      [Section.SingleClasses, classes.filter((_, label) => single && counts[label] === 1)],
    ] as const) {
      if (found.length) this.add(tag, names.write(found.slice(0, 100)));
    }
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
    const values = { weights: model.subarray(0, weights), buffers: model.subarray(weights), constants };
    setOwnScaling(program, values, this.samples);
    return values;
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
