/** A table file as a header and a stream of rows. */

import Papa from "papaparse";
import { EdgeflError } from "../errors.ts";
import { ENCODING_CURE, startsAsNumber } from "./cells.ts";
import { nameKey, tidy } from "./names.ts";
import { targetColumns, timeColumns, type Settings } from "./settings.ts";

const HEAD_LINES = 200;
const DELIMITERS = ",;\t|";

export interface Row {
  line: number; // its first, as an editor counts
  cells: string[];
}

export class TableText {
  readonly delimiter: string;
  readonly headerLine: number;
  readonly header: string[];
  readonly firstRows: string[][];
  readonly endsMidLine: boolean;
  private readonly text: string; // from the header on
  private readonly dialect: { delimiter: string; quoteChar: string; newline: "\n"; transform(cell: string): string };

  constructor(
    readonly name: string,
    contents: string,
    settings: Settings,
  ) {
    const text = contents.replace(/\r\n?/g, "\n");
    const head = text.split("\n", HEAD_LINES);
    if (!head.some((line) => /[^\0\s]/.test(line))) throw new EdgeflError(`${name} is empty.`);
    if (head[0].includes("\0"))
      throw new EdgeflError(`${name} is not CSV text in ${settings.encoding}. ${ENCODING_CURE}`);
    const given = settings.header;
    const { skipped, delimiter } = given.length ? findFirstRow(name, head, settings) : findHeader(head, settings);
    const start = head.slice(0, skipped).reduce((length, line) => length + line.length + 1, 0);
    const above = given.length ? `${Papa.unparse([given], { delimiter })}\n` : "";
    const table = above + text.slice(start).replace(/^\ufeff*(# )?/, ""); // as numpy.savetxt writes a header
    this.text = delimiter === " " ? table.replace(/^ +| +$| (?= )/gm, "") : table;
    this.delimiter = delimiter;
    this.headerLine = skipped + (above ? 0 : 1);
    this.endsMidLine = /\S/.test(table.slice(table.lastIndexOf("\n") + 1));
    this.dialect = { delimiter, quoteChar: findQuote(head.slice(skipped), delimiter), newline: "\n", transform };
    const [header = [], ...rows] = Papa.parse<string[]>(this.text, { ...this.dialect, preview: HEAD_LINES }).data;
    [this.header, this.firstRows] = [header.map(tidy), rows];
  }

  /** Visit the rows below the header that hold anything. */
  scan(visit: (row: Row) => void): void {
    let line = this.headerLine;
    const step = ({ data: cells, errors, meta }: Papa.ParseStepResult<string[]>) => {
      const breaks = cells.reduce((count, cell) => count + (cell.includes("\n") ? cell.split("\n").length - 1 : 0), 0);
      const endsInQuotes = !breaks && this.endsMidLine && meta.cursor >= this.text.length;
      if (errors.length && !endsInQuotes) {
        throw new EdgeflError(`${this.place(line)}: look there for a stray or unclosed quotation mark.`);
      }
      if (line > this.headerLine && cells.some((cell) => cell.trim())) {
        visit({ line, cells: errors.length ? [] : cells });
      }
      line += 1 + breaks;
    };
    Papa.parse<string[]>(this.text, { ...this.dialect, step });
  }

  place(line: number): string {
    return `${this.name}, row ${Math.max(line, 1)}`;
  }
}

/** Papa Parse sees no quotes that follow a space, as in `1, "walk"`. */
function transform(cell: string): string {
  return cell.startsWith(" ") ? cell.trim().replace(/^"(.*)"$/, "$1") : cell;
}

/**
 * The first line that names the most wanted columns, and the delimiter with which it does.
 * Between lines that name equally many, the one with more names wins, so "Label,pump 7" in a preamble does not.
 */
function findHeader(head: string[], settings: Settings): { skipped: number; delimiter: string } {
  const wanted = new Set(
    [settings.label, ...settings.features, ...targetColumns(settings), ...timeColumns(settings)].map(nameKey),
  );
  const delimiters = settings.delimiter || DELIMITERS;
  const candidates = head.flatMap((line, skipped) =>
    [...delimiters]
      .filter((delimiter) => line.trim() && (delimiter === delimiters[0] || line.includes(delimiter)))
      .map((delimiter) => {
        const cells = line.split(delimiter).map((cell) => nameKey(tidy(cell).replace(/^[#"' ]+|[#"' ]+$/g, "")));
        const keys = [...new Set(cells)].filter(Boolean);
        const [found, words] = [keys.filter((key) => wanted.has(key)), keys.filter((key) => !startsAsNumber(key))];
        return { skipped, delimiter, found: found.length, words: words.length };
      }),
  );
  return candidates.reduce((best, next) => ((next.found - best.found || next.words - best.words) > 0 ? next : best));
}

/** For a file without a header: the first line with as many cells as data.header has names. */
function findFirstRow(name: string, head: string[], settings: Settings): { skipped: number; delimiter: string } {
  for (const [skipped, line] of head.entries()) {
    const delimiter = [...(settings.delimiter || `${DELIMITERS} `)].find((mark) => {
      const cells = line.trim().split(mark === " " ? / +/ : mark);
      return cells.findLastIndex(Boolean) < settings.header.length && cells.length >= settings.header.length;
    });
    if (delimiter && line.trim()) return { skipped, delimiter };
  }
  throw new EdgeflError(`${name} has no row of ${settings.header.length} cells, as the job's data.header names.`);
}

function findQuote(lines: string[], delimiter: string): string {
  const singlyQuoted = lines.some((line) => line.split(delimiter).some((cell) => /^'.*'$/.test(cell)));
  return singlyQuoted && !lines.some((line) => line.includes('"')) ? "'" : '"';
}
