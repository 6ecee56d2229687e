/** Rows of text gathered into columns of numbers. */

import { EdgeflError } from "../errors.ts";
import { CellError, Names, Numbers } from "./cells.ts";
import type { Layout } from "./layout.ts";
import { nameKey, quoted } from "./names.ts";
import type { Warn } from "./samples.ts";
import type { Settings } from "./settings.ts";
import type { Row, TableText } from "./text.ts";
import { Times } from "./times.ts";

const RECENT_ROWS = 100;

class RowError extends Error {
  constructor(
    fault: string,
    readonly cure: string,
    readonly column?: number,
  ) {
    super(fault);
  }
}

/** Every sound row of a table. */
export class Rows {
  values = new Float32Array(1024); // row after row, then room to grow
  readonly labels: number[] = [];
  readonly groups: number[] = [];
  readonly steps: number[] = []; // for windows: the time since the group's last row; NaN after a break
  readonly labelNames = new Names();
  private readonly groupNames = new Names();
  private readonly numbers: Numbers;
  private readonly times: Times;
  private readonly lastTimes = new Map<number, number>();
  private readonly dropped = { count: 0, first: "" };
  private repeatedHeaders = 0;

  constructor(
    private readonly text: TableText,
    private readonly layout: Layout,
    private readonly settings: Settings,
    warn: Warn,
  ) {
    this.numbers = new Numbers(settings.decimal, text.delimiter);
    this.times = new Times(settings.window ? settings.time_format : "", new Numbers(settings.decimal, text.delimiter));
    const lastCells: string[] = [];
    const last = text.scan((row) => {
      const error = this.add(row);
      if (error) this.passOver(row, error);
      if (lastCells.push(row.cells.at(-1)!) > RECENT_ROWS) lastCells.shift();
    });
    if (last && !this.addLast(last, lastCells))
      warn(`${text.place(last.line)}: the last line is cut short, so it is left out.`);
    this.numbers.checkDoubts();
    const { count, first } = this.dropped;
    if (count && !this.labels.length) throw new EdgeflError(`Every row of ${text.name} is bad. The first: ${first}.`);
    if (!this.labels.length) throw new EdgeflError(`${text.name} has no rows below its header.`);
    if (count) warn(`Left out ${count} of ${count + this.labels.length} rows. The first: ${first}.`);
    if (this.repeatedHeaders)
      warn(`${text.name}: the header is repeated, and was left out ${this.repeatedHeaders} times.`);
  }

  /** Add a row, or return what is wrong with it. */
  private add({ line, cells }: Row): RowError | undefined {
    const { features, label, group, time, width } = this.layout;
    if (cells.length < width || cells.slice(width).some((cell) => cell.trim())) {
      return new RowError(
        `${this.text.place(line)}: it has ${cells.length} cells, but the header names ${width}`,
        "Fix the row",
      );
    }
    let column = 0;
    const cell = (index: number) => cells[(column = index)];
    const place = () => `${this.text.place(line)}: ${quoted(this.text.header[column])}`;
    try {
      const values = features.map((index) => this.numbers.parse(cell(index), place));
      const labelCode = this.labelNames.code(cell(label));
      const groupCode = group === undefined ? 0 : this.groupNames.code(cell(group));
      const now = this.settings.window && time !== undefined ? this.times.parse(cell(time)) : 0;
      this.store(values, labelCode, groupCode, now);
    } catch (error) {
      if (error instanceof CellError) return new RowError(`${place()} ${error.message}`, error.cure, column);
      throw error instanceof EdgeflError ? new EdgeflError(`${place()} ${error.message}`) : error;
    }
    return undefined;
  }

  private store(values: number[], label: number, group: number, now: number): void {
    const offset = this.labels.length * values.length;
    if (offset + values.length > this.values.length) {
      const grown = new Float32Array(2 * (offset + values.length));
      grown.set(this.values);
      this.values = grown;
    }
    this.values.set(values, offset);
    this.labels.push(label);
    if (!this.settings.window) return;
    this.groups.push(group);
    this.steps.push(Math.fround(now - (this.lastTimes.get(group) ?? NaN)));
    this.lastTimes.set(group, now);
  }

  private passOver({ cells }: Row, error: RowError): void {
    this.lastTimes.clear();
    if (cells.map((cell) => nameKey(cell.replace(/^# /, ""))).join() === this.text.header.map(nameKey).join()) {
      this.repeatedHeaders++; // a logger that restarted
    } else if (this.settings.missing === "drop") {
      this.dropped.count++;
      this.dropped.first ||= error.message;
    } else {
      throw new EdgeflError(`${error.message}. ${error.cure}, or set the job's data.missing = "drop".`);
    }
  }

  /** Add the last row. False if a power failure cut it short. */
  private addLast(row: Row, above: string[]): boolean {
    const [{ width }, { endsMidLine }] = [this.layout, this.text];
    const inLastCell = endsMidLine && row.cells.length === width;
    if (row.cells.length < width && (this.labels.length || endsMidLine)) return false;
    if (inLastCell && this.looksCut(row.cells[width - 1], above)) return false;
    const error = this.add(row);
    if (inLastCell && error?.column === width - 1) return false;
    if (error) this.passOver(row, error);
    return true;
  }

  /** Whether a last cell that can be read is still only the start of what was meant. */
  private looksCut(cell: string, above: string[]): boolean {
    const { features, label, group, width } = this.layout;
    if (width - 1 === label) return this.labelNames.looksCut(cell);
    if (width - 1 === group) return this.groupNames.looksCut(cell);
    const usual = above.map(decimals);
    // Only a fixed format writes trailing zeros, and only then does a shorter number prove anything.
    const fixed =
      usual.every((digits) => digits.length === usual[0].length) && usual.some((digits) => /.0$/.test(digits));
    return features.includes(width - 1) && fixed && decimals(cell).length < usual[0].length;
  }
}

function decimals(cell: string): string {
  return cell.trim().split(/[.,]/).slice(1).join("");
}
