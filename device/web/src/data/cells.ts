/** The text of a cell as a number or a class. */

import { EdgeflError } from "../errors.ts";
import { classKey, className, quoted, tidy } from "./names.ts";
import { UNLABELLED } from "./samples.ts";

export const UNDECODED = "\ufffd";
export const ENCODING_CURE = "Save the file as UTF-8, or set the job's data.encoding.";
export const MISSING = ["", "nan", "n/a", "#n/a"];
export const NO_READING = [
  ...MISSING,
  "na",
  "null",
  "none",
  "inf",
  "-inf",
  "-",
  "?",
  "unavailable",
  "unknown",
  "offline",
];
const MOST_NAMES = 30_000;

type Mark = "." | ",";
const OTHER = { ".": ",", ",": "." } as const;
const PLAIN = {
  "": /^[+-]?\d+$/,
  ".": /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i,
  ",": /^[+-]?(\d+(,\d*)?|,\d+)(e[+-]?\d+)?$/i,
};
const GROUPED = {
  ".": /^[+-]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?$/,
  ",": /^[+-]?[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?$/,
};
const MAY_BE_THOUSANDS = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/;

export function startsAsNumber(cell: string): boolean {
  return /^\s*[-+−(]?[.,]?\d/.test(cell);
}

/** What a cell is, in words that follow its place: `is empty`. */
export class CellError extends Error {
  constructor(
    fault: string,
    readonly cure = "Fix the cell",
  ) {
    super(fault);
  }
}

export const STATE = /^(true|on|open|yes|false|off|closed?|no)$/i;

/** Reads one file's numbers, whose decimal mark is given, or shown by the first cell that leaves no doubt. */
export class Numbers {
  private mark: Mark | "";
  private readonly usual: Mark;
  private readonly doubts = new Map<Mark, string>(); // for each mark, the first cell where it could group thousands

  constructor(
    private readonly given: string,
    delimiter: string,
    private readonly missing: readonly (number | string)[] = [],
  ) {
    this.mark = given as Mark | "";
    this.usual = delimiter === ";" ? "," : ".";
  }

  parse(cell: string, place: () => string): number {
    const number = PLAIN[this.mark].test(cell) ? Number(cell.replace(",", ".")) : this.parseUntidy(cell, place);
    if (!Number.isFinite(Math.fround(number))) throw new CellError(`is ${quoted(cell)}, not a finite float32`);
    if (this.missing.some((code) => code !== "" && Number(code) === number)) {
      throw new CellError(`is ${quoted(cell)}, one of data.missing_values`);
    }
    return number;
  }

  /** Refuse a file whose other cells never showed that a mark like that of "1,234" is a decimal one. */
  checkDoubts(): void {
    for (const [mark, cell] of this.doubts) {
      if (mark === (this.mark || this.usual)) continue;
      throw new EdgeflError(
        `${cell}, where "${mark}" could mark decimals or thousands. ` +
          `Set the job's data.decimal = "${mark}" for decimals, or "${OTHER[mark]}" for thousands.`,
      );
    }
  }

  private parseUntidy(cell: string, place: () => string): number {
    const text = tidy(cell).replaceAll("−", "-");
    if (!text) throw new CellError("is empty");
    if (STATE.test(text)) return Number(/^(t|on|op|y)/i.test(text));
    const last = this.given ? undefined : (text.match(/[.,]/g)?.at(-1) as Mark | undefined);
    const shown = last && (text.indexOf(last) === text.lastIndexOf(last) ? last : OTHER[last]);
    const mark = shown ?? (this.mark || this.usual);
    const digits = GROUPED[mark].test(text) ? text.replaceAll(OTHER[mark], "").replace(/[ '’]/g, "") : text;
    if (!PLAIN[mark].test(digits)) throw new CellError(`is ${quoted(cell)}, not a number`);
    if (shown && MAY_BE_THOUSANDS.test(text)) {
      if (!this.doubts.has(mark)) this.doubts.set(mark, `${place()} is ${quoted(cell)}`);
    } else if (shown && (this.mark ||= shown) !== shown) {
      throw new CellError(`is ${quoted(cell)}, but earlier numbers have "${this.mark}" as their decimal mark`);
    }
    return Number(digits.replace(",", "."));
  }
}

/** A label or group column: each name has a code, the same for every spelling. */
export class Names {
  readonly names: string[] = [];
  private readonly codeOfCell = new Map<string, number>();
  private readonly codeOfKey = new Map<string, number>();

  /** Unless `required`, a missing name is UNLABELLED. */
  constructor(
    private readonly required = true,
    private readonly missing: readonly (number | string)[] = [],
  ) {}

  code(cell: string): number {
    return this.codeOfCell.get(cell) ?? this.learn(cell);
  }

  /** Whether the cell is a new name that is only the start of a known one. */
  looksCut(cell: string): boolean {
    const key = classKey(cell.replace(/[\ufffd\0]+$/, ""));
    return !this.codeOfKey.has(key) && [...this.codeOfKey.keys()].some((known) => known.startsWith(key));
  }

  private learn(cell: string): number {
    const name = className(tidy(cell).replace(/^([+-]?\d+),(\d\d?)$/, "$1.$2"));
    const key = classKey(name);
    if (MISSING.includes(key) || this.missing.some((code) => classKey(String(code)) === key)) {
      if (!this.required) return UNLABELLED;
      throw new CellError(name ? `is ${quoted(cell)}, a missing value` : "is empty");
    }
    if (/\p{Cc}/u.test(name)) throw new CellError(`is ${quoted(cell)}, which holds a control character`);
    if (name.includes(UNDECODED)) throw new EdgeflError(`is in another encoding. ${ENCODING_CURE}`);
    if (this.codeOfCell.size >= MOST_NAMES) {
      throw new EdgeflError(`has over ${MOST_NAMES} different names. Is it the right column?`);
    }
    const code = this.codeOfKey.get(key) ?? this.names.length;
    const shown = this.names.at(code);
    // Of several spellings, the one nearest to plain lower case is shown.
    if (shown === undefined || name === key || (shown !== key && name > shown)) this.names[code] = name;
    this.codeOfKey.set(key, code);
    this.codeOfCell.set(cell, code);
    return code;
  }
}
