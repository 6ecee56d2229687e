export type Warn = (message: string) => void;

/** Labelled samples, as training takes them. */
export interface Dataset {
  readonly labels: readonly number[];
  /** One sample's values in row-major order. The caller does not change them. */
  sample(position: number): Float32Array;
}

export interface Table {
  values: Float32Array; // row after row
  width: number;
  channels: number[]; // the position in a row of each feature
  columns: string[]; // their names
  window: number; // rows to a sample, which then has the shape [channels, window]; or 0
  timed: boolean; // the rows are a log, so a validation part must be cut by time
}

/** A selection of a table's rows or windows. */
export class Samples implements Dataset {
  constructor(
    readonly table: Table,
    readonly rows: readonly number[], // where each sample starts
    readonly labels: readonly number[],
    readonly classes: readonly string[],
  ) {}

  get count(): number {
    return this.rows.length;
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

  subset(positions: readonly number[]): Samples {
    const pick = (values: readonly number[]) => positions.map((position) => values[position]);
    return new Samples(this.table, pick(this.rows), pick(this.labels), this.classes);
  }
}
