/** Which labels mean that all is well. */

import { EdgeflError } from "../errors.ts";
import { tally } from "../numbers.ts";
import { classKey, listed } from "./names.ts";
import { UNLABELLED } from "./samples.ts";
import type { Settings } from "./settings.ts";

const NORMAL = ["0", "false", "no", "normal", "nominal", "ok", "good", "healthy"];
const ANOMALOUS = ["1", "true", "yes", "anomaly", "anomalous", "abnormal", "fault", "faulty", "failure"];

/** 1 for an anomaly, 0 for a normal row, and UNLABELLED for the rest. */
export function anomalyFlags(file: string, labels: number[], names: string[], settings: Settings): number[] {
  const normal = normalCodes(names, settings);
  if (!settings.normal.length && !normal.length && !names.every((name) => ANOMALOUS.includes(classKey(name)))) {
    throw new EdgeflError(`${file} has the labels ${listed(names)}. Name those that are no anomaly in data.normal.`);
  }
  return labels.map((label) => (label === UNLABELLED ? label : Number(!normal.includes(label))));
}

/** The labels that give way to any other in a window: the normal ones, or else the log's commonest. */
export function backgroundLabels(labels: number[], names: string[], settings: Settings): number[] {
  if (settings.objective !== "classification") return [0];
  const [normal, counts] = [normalCodes(names, settings), tally(labels, names.length)];
  return normal.length || settings.normal.length ? normal : [counts.indexOf(Math.max(...counts))];
}

function normalCodes(names: string[], { normal }: Settings): number[] {
  const keys = normal.length ? normal.map(classKey) : NORMAL;
  return names.flatMap((name, code) => (keys.includes(classKey(name)) ? [code] : []));
}
