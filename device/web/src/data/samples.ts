import { range } from "../numbers.ts";
import { nameKey } from "./names.ts";

export type Warn = (message: string) => void;

export const UNLABELLED = -1;

/** Samples, as training takes them. */
export interface Dataset {
  readonly labels: readonly number[];
  /** One sample's values in row-major order. The caller does not change them. */
  sample(position: number): Float32Array;
  /** What it should give, where that is not a class. */
  targets?(position: number): Float32Array;
}

export interface Table {
  values: Float32Array; // row after row
  width: number;
  channels: number[]; // the position in a row of each feature
  columns: string[]; // their names
  window: number; // rows to a sample, which then has the shape [channels, window]; or 0
  timed: boolean; // the rows are a log, so a validation part must be cut by time
  objective: string;
  answers: number[]; // the position in a row of each number to predict
  horizon: number; // rows that a forecast looks ahead, or 0
  lines: number[]; // each row's in the file
  lost?: string[]; // classes that are in the data, but never for a whole window
  late?: boolean[]; // for each row, whether it is past data.train_rows
  faults?: boolean[]; // for each row of a detector's, whether it or the window that it ends is labelled as a fault
}

/** A selection of a table's rows or windows. */
export class Samples implements Dataset {
  private origins?: number[]; // the position in a row of the feature that each output of a forecast goes on from

  constructor(
    readonly table: Table,
    readonly rows: readonly number[], // where each sample starts
    readonly labels: readonly number[], // for anomalies 1, 0 or UNLABELLED
    readonly classes: readonly string[], // a name for each of the model's outputs
  ) {}

  get count(): number {
    return this.rows.length;
  }

  /** The rows that a sample covers, with those that it forecasts. */
  get span(): number {
    return (this.table.window || 1) + this.table.horizon;
  }

  /** Whether the outputs are numbers, in the data's own units. */
  get hasTargets(): boolean {
    return this.table.objective === "regression" || this.table.objective === "forecast";
  }

  get shape(): number[] {
    const { channels, window } = this.table;
    return window ? [channels.length, window] : [channels.length];
  }

  sample(position: number): Float32Array {
    const { values, width, channels, window } = this.table;
    const [length, first] = [window || 1, this.rows[position]];
    const sample = new Float32Array(channels.length * length);
    channels.forEach((column, channel) => {
      for (let row = 0; row < length; row++) sample[channel * length + row] = values[(first + row) * width + column];
    });
    return sample;
  }

  targets(position: number): Float32Array {
    const { values, width, window, objective, answers, horizon } = this.table;
    const [label, last] = [this.labels[position], this.rows[position] + (window || 1) - 1];
    if (objective === "anomaly") return Float32Array.of(label === UNLABELLED ? NaN : label);
    const rows = horizon ? range(horizon).map((step) => last + step + 1) : [last];
    return Float32Array.from(rows.flatMap((row) => answers.map((column) => values[row * width + column])));
  }

  /** For each output of a forecast, the sample's last reading of it. */
  lastValues(position: number): number[] {
    const { values, width, window, channels, columns } = this.table;
    const channelOf = (output: string) => columns.map(nameKey).indexOf(nameKey(output.replace(/\+\d+$/, "")));
    this.origins ??= this.classes.map((output) => channels[channelOf(output)]);
    return this.origins.map((column) => values[(this.rows[position] + (window || 1) - 1) * width + column]);
  }

  subset(positions: readonly number[]): Samples {
    const pick = (values: readonly number[]) => positions.map((position) => values[position]);
    return new Samples(this.table, pick(this.rows), pick(this.labels), this.classes);
  }
}
