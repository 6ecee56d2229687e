/** The text of a cell as a time. Date.parse would round to milliseconds, and apply the phone's own zone. */

import { EdgeflError } from "../errors.ts";
import { CellError, Numbers } from "./cells.ts";
import { nameKey, quoted } from "./names.ts";

const MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const ZONE = String.raw`(?<zone>Z|[+-]\d\d(?::?\d\d)?)`;
const SECONDS = String.raw`(?::?(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?`;
const CLOCK = String.raw`(?<hour>\d\d):?(?<minute>\d\d)${SECONDS} ?${ZONE}?`;
const ISO_DATE = new RegExp(String.raw`^(?<year>\d{4})[-/]?(?<month>\d\d)[-/]?(?<day>\d\d)(?:.${CLOCK})?$`);
const TIME_OF_DAY = new RegExp(`^${CLOCK}$`);
const COMPACT_DATE =
  /^(?<year>(19[7-9]|20\d)\d)(?<month>\d\d)(?<day>\d\d)(?<hour>\d\d)(?<minute>\d\d)(?<second>\d\d)?$/;
const PARTS = ["year", "month", "day", "hour", "minute", "second"];
const SHORT_PARTS = new Map(
  Object.entries({ yr: "year", mo: "month", mon: "month", dy: "day", hr: "hour", min: "minute", sec: "second" }),
);

const DIRECTIVES: Record<string, string> = {
  "%Y": String.raw`(?<year>\d{4})`,
  "%y": String.raw`(?<year>\d\d)`,
  "%m": String.raw`(?<month>\d\d?)`,
  "%b": "(?<monthName>[a-z]{3})",
  "%B": "(?<monthName>[a-z]{3})[a-z]*",
  "%a": "[a-z]{3}",
  "%A": "[a-z]+",
  "%d": String.raw`(?<day>\d\d?)`,
  "%H": String.raw`(?<hour>\d\d?)`,
  "%I": String.raw`(?<hour>\d\d?)`,
  "%p": "(?<half>[ap])m",
  "%M": String.raw`(?<minute>\d\d?)`,
  "%S": String.raw`(?<second>\d\d?)`,
  "%f": String.raw`(?<fraction>\d{1,6})`,
  "%z": ZONE,
  "%%": "%",
};

type Form = (cell: string) => number; // NaN for a cell of another form

/** Reads a time column, in the form of its first cell: numbers in their own unit, anything else in seconds. */
export class Times {
  private forms: Form[];

  constructor(
    private readonly format: string,
    numbers: Numbers,
    columns: string[], // whose cells come joined by spaces
  ) {
    const parts = columns.map((name) => nameKey(name).replace(/s$/, "")).map((name) => SHORT_PARTS.get(name) ?? name);
    const isCalendar = parts.length > 1 && parts.every((_, index) => parts.includes(PARTS[index]));
    const given = format || (isCalendar ? parts.map((part) => `%${"YmdHMS"[PARTS.indexOf(part)]}`).join(" ") : "");
    const forms = [dated(COMPACT_DATE), numeric(numbers), dated(ISO_DATE), dated(TIME_OF_DAY)];
    this.forms = given ? [dated(patternOf(given))] : forms;
  }

  parse(cell: string): number {
    for (const form of this.forms) {
      const moment = form(cell.trim());
      if (Number.isNaN(moment)) continue;
      this.forms = [form];
      return moment;
    }
    if (!cell.trim()) throw new CellError("is empty");
    if (this.format) throw new CellError(`is ${quoted(cell)}, which does not fit data.time_format`);
    if (this.forms.length === 1) throw new CellError(`is ${quoted(cell)}, not a time like those above it`);
    throw new CellError(`is ${quoted(cell)}, neither a number nor an ISO date`, "Give the job a data.time_format");
  }
}

function numeric(numbers: Numbers): Form {
  return (cell) => {
    try {
      return numbers.parse(cell, () => "");
    } catch (error) {
      if (error instanceof CellError) return NaN;
      throw error;
    }
  };
}

function dated(pattern: RegExp): Form {
  return (cell) => {
    const parts: Partial<Record<string, string>> | undefined = pattern.exec(cell)?.groups;
    if (!parts) return NaN;
    const { year = "2000", day = "1", minute = "0", second = "0", fraction = "", zone = "Z" } = parts;
    const month = parts.monthName ? MONTHS.indexOf(parts.monthName.toLowerCase()) : Number(parts.month ?? 1) - 1;
    const hour = parts.half ? (Number(parts.hour) % 12) + (/p/i.test(parts.half) ? 12 : 0) : Number(parts.hour ?? 0);
    const date = new Date(Date.UTC(year.length === 2 ? 2000 + +year : +year, month, +day, hour, +minute, +second));
    if (date.getUTCMonth() !== month || date.getUTCHours() !== hour || date.getUTCMinutes() !== +minute) return NaN;
    const ahead = (zone[0] === "-" ? -60 : 60) * (60 * +zone.slice(1, 3) + +zone.slice(3).replace(":", ""));
    return (date.getTime() * 1e3 - ahead * 1e6 + +fraction.slice(0, 6).padEnd(6, "0")) / 1e6;
  };
}

/** A format for Python's strptime, as a regular expression. */
function patternOf(format: string): RegExp {
  const source = format.replace(/%.?|\s+|\W/g, (piece) => {
    if (!piece.startsWith("%")) return piece.trim() ? `\\${piece}` : String.raw`\s+`;
    if (piece in DIRECTIVES) return DIRECTIVES[piece];
    throw new EdgeflError(
      `A phone cannot read ${piece} in data.time_format, only ${Object.keys(DIRECTIVES).join(" ")}.`,
    );
  });
  return new RegExp(`^${source}$`, "i");
}
