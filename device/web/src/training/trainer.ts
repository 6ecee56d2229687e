/** The local training loop. */

import { Tensor } from "onnxruntime-web/wasm";
import type { Dataset } from "../data/samples.ts";
import type { Recipe } from "../protocol/tasks.ts";
import { dropoutRow, sampleKey, shuffled } from "../random.ts";
import { optimizer } from "./optimizers.ts";
import { stacked, type Feeds, type Program, type Values } from "./program.ts";

/** A row for each class, where it has one. */
export type Prototypes = (Float32Array | undefined)[];

export interface Training {
  program: Program;
  start: Values;
  data: Dataset;
  recipe: Recipe;
  correction?: Float32Array; // added to every gradient
  prototypes?: Prototypes;
  /** Asked after each step whether to end early. */
  stop(): Promise<boolean>;
}

export interface Trained {
  values: Values;
  loss: number; // the mean over the samples seen
  steps: number;
  cutShort: boolean;
}

export async function train(training: Training): Promise<Trained> {
  const { program, start, data, recipe, correction } = training;
  const values = { ...start, weights: start.weights.slice(), buffers: start.buffers.slice() };
  const { weights } = values;
  const slots = program.feeds(values);
  const gradient = new Float32Array(weights.length);
  const move = optimizer(recipe, weights.length);
  const planned = Math.min(
    recipe.epochs * Math.ceil(data.labels.length / recipe.batchSize),
    recipe.maxSteps || Infinity,
  );
  let [loss, seen, steps] = [0, 0, 0];
  for (const { epoch, batch } of batches(data.labels.length, recipe)) {
    const { weightDecay, proximal } = recipe;
    for (let i = 0; i < weights.length; i++) {
      gradient[i] = weightDecay * weights[i] + proximal * (weights[i] - start.weights[i]) + (correction?.[i] ?? 0);
    }
    const scale = new Tensor(Float32Array.of(1 / batch.length), [1]);
    for (const piece of slices(batch, program.header.batch_statistics ? batch.length : program.piece)) {
      const outputs = await program.run("gradient", { ...slots, ...sampleFeeds(training, piece, epoch), scale });
      loss += outputs.loss[0];
      addSlots(gradient, outputs, "gradient");
      addSlots(values.buffers.fill(0), outputs, "new_buffer");
    }
    seen += batch.length;
    move(weights, gradient, ++steps);
    if (steps === planned || (await training.stop())) break;
  }
  return { values, loss: loss / seen, steps, cutShort: steps < planned };
}

export function* slices(positions: readonly number[], size: number): Generator<number[]> {
  for (let start = 0; start < positions.length; start += size) yield positions.slice(start, start + size);
}

function* batches(count: number, recipe: Recipe): Generator<{ epoch: number; batch: number[] }> {
  for (let epoch = 0; epoch < recipe.epochs; epoch++) {
    for (const batch of slices(shuffled(count, recipe.seed, epoch), recipe.batchSize)) yield { epoch, batch };
  }
}

/** The inputs that have a row for each sample. */
function sampleFeeds({ program, data, recipe, prototypes }: Training, positions: number[], epoch: number): Feeds {
  const { shape, classes, feature_width: width, masks, cached_features } = program.header;
  const labels = positions.map((position) => data.labels[position]);
  const feeds: Feeds = {
    x: stacked(positions, cached_features ? [width] : shape, (position) => data.sample(position)),
    targets: stacked(labels, [classes], (label) => new Float32Array(classes).fill(1, label, label + 1)),
  };
  if (program.header.prototypes) {
    feeds.prototypes = stacked(labels, [width], (label) => prototypes?.[label] ?? []);
    feeds.pull = stacked(labels, [1], (label) => [prototypes?.[label] ? recipe.prototypeWeight / width : 0]);
  }
  masks.forEach(([size, keep], mask) => {
    const row = (position: number) => dropoutRow(sampleKey(recipe.seed, epoch, position), mask, size, keep);
    feeds[`mask${mask}`] = stacked(positions, [size], row);
  });
  return feeds;
}

/** Add the outputs `prefix`0, `prefix`1, … to the flat vector that they are the slots of. */
function addSlots(total: Float32Array, outputs: Record<string, Float32Array>, prefix: string): void {
  for (let slot = 0, offset = 0; offset < total.length; slot++) {
    const values = outputs[`${prefix}${slot}`];
    for (let i = 0; i < values.length; i++) total[offset++] += values[i];
  }
}
