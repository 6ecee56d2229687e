/** The job's `[data]` keys, as a welcome carries them. docs/data.md explains each. Empty and zero mean "not set". */

const DEFAULTS = {
  label: "label",
  features: [] as string[],
  ignore: [] as string[],
  time: "",
  time_format: "",
  group: "",
  window: 0,
  stride: 0,
  max_gap: 0,
  missing: "error",
  encoding: "utf-8",
  delimiter: "",
  decimal: "",
  shape: [] as number[],
  max_megabytes: 1000,
  validation: 0,
  seed: 0,
};

export type Settings = typeof DEFAULTS;

export function parseSettings(json: string): Settings {
  return { ...DEFAULTS, ...JSON.parse(json) };
}
