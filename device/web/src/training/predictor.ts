/** Asking a model about one sample: the model file that was handed over, or the weights of the round. */

import { Tensor } from "onnxruntime-web/wasm";
import { EdgeflError, messageOf } from "../errors.ts";
import { sessionOf } from "./runtime.ts";

/** What it takes to feed a model and to read its answer. */
export interface ModelCard {
  round: number;
  shape: number[];
  columns: string[];
  outputs: string[]; // the classes
}

export interface Predictor {
  card: ModelCard;
  predict(x: Float32Array): Promise<Float32Array>;
}

export interface ModelFile extends ModelCard {
  file: Uint8Array;
  final: boolean;
}

export interface KeptModel extends ModelFile {
  run: bigint;
  session: number;
  received: number; // milliseconds since 1970
}

/** Use `release` once it is no longer needed. */
export async function filePredictor({ file, ...card }: ModelFile): Promise<Predictor & { release(): Promise<void> }> {
  const session = await sessionOf(file);
  const predict = async (x: Float32Array) => {
    const outputs = await session.run({ [session.inputNames[0]]: new Tensor(x, [1, ...card.shape]) });
    return outputs[session.outputNames[0]].data as Float32Array;
  };
  return { card, predict, release: () => session.release() };
}

/** Refuse a file that does not load, or that gives no numbers for one of the device's own samples. */
export async function checkModelFile(model: ModelFile, sample: Float32Array): Promise<void> {
  try {
    const predictor = await filePredictor(model);
    const outputs = await predictor.predict(sample).finally(predictor.release);
    if (!outputs.every(Number.isFinite)) throw new Error("its outputs are not finite");
  } catch (error) {
    throw new EdgeflError(`the model that it was sent is broken, so it keeps the one before (${messageOf(error)})`);
  }
}

/** The answer as a heading and a line below it. */
export function inWords({ outputs: names }: ModelCard, outputs: Float32Array): [string, string] {
  const best = Math.max(...outputs);
  const share = 1 / outputs.reduce((total, score) => total + Math.exp(score - best), 0);
  return [names[outputs.indexOf(best)], `The model gives it ${Math.round(100 * share)}%.`];
}
