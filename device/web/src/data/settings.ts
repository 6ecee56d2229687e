/** The job's `[data]` keys, as a welcome carries them. docs/reference/data.md explains each. Empty and zero mean "not set". */

const DEFAULTS = {
  label: "label",
  features: [] as string[],
  ignore: [] as string[],
  time: "" as string | string[],
  time_format: "",
  group: "",
  window: 0,
  stride: 0,
  max_gap: 0,
  missing: "auto",
  encoding: "utf-8",
  delimiter: "",
  decimal: "",
  shape: [] as number[],
  max_megabytes: 1000,
  validation: 0,
  seed: 0,
  objective: "classification",
  hold_out: "position",
  target: [] as string[],
  horizon: 0,
  normal: [] as string[],
  header: [] as string[],
  missing_values: [] as (number | string)[],
  window_label: "",
  train_rows: 0,
};

export type Settings = typeof DEFAULTS;

export function parseSettings(json: string): Settings {
  return { ...DEFAULTS, ...JSON.parse(json) };
}

export function timeColumns({ time }: Settings): string[] {
  return [time].flat().filter(Boolean);
}

/** The columns to predict. A forecast that names none predicts every feature. */
export function targetColumns({ objective, target, label }: Settings): string[] {
  if (objective === "regression") return target.length ? target : [label];
  return objective === "forecast" ? target : [];
}

export function stepsAhead({ objective, horizon }: Settings): number {
  return objective === "forecast" ? horizon || 1 : 0;
}
