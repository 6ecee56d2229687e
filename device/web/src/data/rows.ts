/** Rows of text gathered into columns of numbers. */

import { EdgeflError } from "../errors.ts";
import { headerIn, isSummary, isUnits } from "./asides.ts";
import { CellError, Names, NO_READING, Numbers } from "./cells.ts";
import type { Layout } from "./layout.ts";
import { nameKey, quoted } from "./names.ts";
import { UNLABELLED, type Warn } from "./samples.ts";
import type { Settings } from "./settings.ts";
import type { Row, TableText } from "./text.ts";
import { Times } from "./times.ts";

const RECENT_ROWS = 100;
const UNIT_ROWS = 3; // a Campbell logger writes two
const FEW = { absent: 0.1, garbled: 0.01 }; // the shares of rows that may be so by default
const OUTAGE = /^\s*(unavailable|unknown|offline)\s*$/i; // never filled
const FOOTER_ROWS = 8;
const ASIDES = {
  header: "the header is repeated, and was left out",
  units: "left out units or other words under the header",
  summary: "left out totals or other summaries",
  cut: "the last line is cut short, so it is left out",
};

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
  values = new Float32Array(1024); // each row's features and then its targets, then room to grow
  readonly labels: number[] = [];
  readonly lines: number[] = [];
  readonly groups: number[] = [];
  readonly steps: number[] = []; // for windows: the time since the group's last row; NaN after a break
  readonly labelNames: Names;
  private readonly groupNames = new Names();
  private readonly numbers: Numbers;
  private readonly times: Times;
  private readonly lastTimes = new Map<number, number>();
  private readonly dropped = { count: 0, garbled: 0, first: "", refusal: undefined as EdgeflError | undefined };
  private readonly asides = new Map<keyof typeof ASIDES, number[]>(); // the lines of each
  private readonly recent: string[][] = [];
  private readonly lastValues = new Map<number, number[]>(); // of each group, to fill gaps with
  private unfilled = 0;

  constructor(
    private readonly text: TableText,
    private readonly layout: Layout,
    private readonly settings: Settings,
    warn: Warn,
  ) {
    this.labelNames = new Names(settings.objective !== "anomaly", settings.missing_values);
    this.numbers = new Numbers(settings.decimal, text.delimiter, settings.missing_values);
    const [format, names] = [settings.window ? settings.time_format : "", layout.time.map((at) => text.header[at])];
    this.times = new Times(format, new Numbers(settings.decimal, text.delimiter), names);
    const held: Row[] = [];
    text.scan((row) => held.push(row) > FOOTER_ROWS && this.take(held.shift()!));
    this.takeFooter(held);
    for (const [kind, lines] of this.asides) {
      warn(
        `${text.place(lines[0])}: ${ASIDES[kind]}${lines.length > 1 ? `, here and ${lines.length - 1} more times` : ""}.`,
      );
    }
    if (this.unfilled) warn(`Left out the ${this.unfilled} rows before each column's first value.`);
    this.numbers.checkDoubts();
    const { count, garbled, first } = this.dropped;
    const many = Math.max((count - garbled) / FEW.absent, garbled / FEW.garbled) > count + this.labels.length;
    if (many && this.settings.missing === "auto") throw this.dropped.refusal;
    if (count && !this.labels.length) throw new EdgeflError(`Every row of ${text.name} is bad. The first: ${first}.`);
    if (!this.labels.length) throw new EdgeflError(`${text.name} has no rows below its header.`);
    if (count) warn(`Left out ${count} of ${count + this.labels.length} rows. The first: ${first}.`);
  }

  private take(row: Row): void {
    const error = this.add(row);
    if (error) this.passOver(row, error);
    if (this.recent.push(row.cells) > RECENT_ROWS) this.recent.shift();
  }

  /** The last rows, but for a spreadsheet's totals and a line that a power failure cut short. */
  private takeFooter(rows: Row[]): void {
    const others = this.recent.length ? this.recent : rows.slice(0, rows.length >> 1).map(({ cells }) => cells);
    const totals = rows.splice(rows.findLastIndex(({ cells }) => !others.length || !isSummary(cells, others)) + 1);
    const last = totals.length ? undefined : rows.pop();
    for (const row of rows) this.take(row);
    for (const row of totals) this.setAside("summary", row);
    if (last && !this.addLast(last)) this.setAside("cut", last);
  }

  private setAside(kind: keyof typeof ASIDES, { line }: Row): void {
    if (!this.asides.has(kind)) this.asides.set(kind, []);
    this.asides.get(kind)!.push(line);
  }

  /** Add a row, or return what is wrong with it. */
  private add({ line, cells }: Row): RowError | undefined {
    const { features, targets, label, group, time, width } = this.layout;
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
      const number = (index: number, optional: boolean) => {
        try {
          return this.numbers.parse(cell(index), place);
        } catch (error) {
          if (error instanceof CellError && optional && !OUTAGE.test(cell(index)) && !this.asideOf(cells)) return NaN;
          throw error;
        }
      };
      const { missing, window } = this.settings;
      const values = features.map((index) => number(index, missing === "fill"));
      const answers = targets.map((index) => number(index, missing !== "error"));
      const labelCode = label === undefined ? UNLABELLED : this.labelNames.code(cell(label));
      const groupCode = group === undefined ? 0 : this.groupNames.code(cell(group));
      const moment = () => time.map((index) => (time.length > 1 ? cell(index).trim() : cell(index))).join(" ");
      const now = window && time.length ? this.times.parse(moment()) : 0;
      if (missing !== "fill" || this.fill(values, groupCode))
        this.store(line, [...values, ...answers], labelCode, groupCode, now);
    } catch (error) {
      if (error instanceof CellError) return new RowError(`${place()} ${error.message}`, error.cure, column);
      throw error instanceof EdgeflError ? new EdgeflError(`${place()} ${error.message}`) : error;
    }
    return undefined;
  }

  /** Put the group's last value in place of each that is missing. False if there is none yet. */
  private fill(values: number[], group: number): boolean {
    const last = this.lastValues.get(group);
    values.forEach((value, column) => Number.isNaN(value) && (values[column] = last?.[column] ?? NaN));
    this.lastValues.set(group, values);
    if (!values.some(Number.isNaN)) return true;
    this.unfilled++;
    this.lastTimes.clear();
    return false;
  }

  private store(line: number, values: number[], label: number, group: number, now: number): void {
    const offset = this.labels.length * values.length;
    if (offset + values.length > this.values.length) {
      const grown = new Float32Array(2 * (offset + values.length));
      grown.set(this.values);
      this.values = grown;
    }
    this.values.set(values, offset);
    this.labels.push(label);
    this.lines.push(line);
    this.groups.push(group);
    if (!this.settings.window) return;
    this.steps.push(Math.fround(now - (this.lastTimes.get(group) ?? NaN)));
    this.lastTimes.set(group, now);
  }

  /** What a row is that holds no reading. */
  private asideOf(cells: string[]): keyof typeof ASIDES | undefined {
    const { text, layout } = this;
    if (headerIn(cells, text, layout)) return "header";
    const underHeader = !this.labels.length && (this.asides.get("units")?.length ?? 0) < UNIT_ROWS;
    if (underHeader && isUnits(cells, text, layout)) return "units";
    return isSummary(cells, text.firstRows.slice(0, -FOOTER_ROWS).slice(0, 20)) ? "summary" : undefined;
  }

  private passOver(row: Row, error: RowError): void {
    this.lastTimes.clear();
    if (row.cells.some((cell) => OUTAGE.test(cell))) this.lastValues.clear();
    const [aside, names] = [this.asideOf(row.cells), headerIn(row.cells, this.text, this.layout)];
    if (names && names.join() !== this.text.header.map(nameKey).join()) {
      throw new EdgeflError(`${this.text.place(row.line)}: another header begins here. Split the file at this row.`);
    }
    if (aside) return this.setAside(aside, row);
    this.dropped.count++;
    if (error.column === undefined || !NO_READING.includes(nameKey(row.cells[error.column]))) this.dropped.garbled++;
    this.dropped.first ||= error.message;
    this.dropped.refusal ??= new EdgeflError(
      `${error.message}. ${error.cure}, or set the job's data.missing = "drop".`,
    );
    if (this.settings.missing === "error") throw this.dropped.refusal;
  }

  /** Add the last row. False if a power failure cut it short. */
  private addLast(row: Row): boolean {
    const [{ width }, { endsMidLine }] = [this.layout, this.text];
    const inLastCell = endsMidLine && row.cells.length === width;
    if (row.cells.length < width && (this.labels.length || endsMidLine)) return false;
    if (inLastCell && this.looksCut(row.cells[width - 1])) return false;
    const error = this.add(row);
    if (inLastCell && error?.column === width - 1) return false;
    if (error) this.passOver(row, error);
    return true;
  }

  /** Whether a last cell that can be read is still only the start of what was meant. */
  private looksCut(cell: string): boolean {
    const { features, targets, label, group, width } = this.layout;
    if (width - 1 === label) return this.labelNames.looksCut(cell);
    if (width - 1 === group) return this.groupNames.looksCut(cell);
    const usual = this.recent.map((cells) => decimals(cells.at(-1) ?? ""));
    // Only a fixed format writes trailing zeros, and only then does a shorter number prove anything.
    const fixed =
      usual.every((digits) => digits.length === usual[0].length) && usual.some((digits) => /.0$/.test(digits));
    return [...features, ...targets].includes(width - 1) && fixed && decimals(cell).length < usual[0].length;
  }
}

function decimals(cell: string): string {
  return cell.trim().split(/[.,]/).slice(1).join("");
}
