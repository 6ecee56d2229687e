/** The form with which a phone joins, and what can be wrong with it. */

import { listed, quoted } from "../data/names.ts";
import { checkFile } from "../data/reader.ts";
import { EdgeflError } from "../errors.ts";
import type { Recorded } from "../motion/recordings.ts";
import type { Source } from "../orders.ts";
import { counted, element, write } from "./dom.ts";
import type { News } from "./news.ts";

const LONGEST_NAME = 64;

const input = (id: string) => element<HTMLInputElement>(id);

input("file").addEventListener("change", () => (input("from-file").checked = true));

export function showNeeds(news?: News): void {
  if (!news) return;
  const named = [...news.columns, ...news.others, ...(news.label ? [news.label] : [])];
  const needs = news.columns.length
    ? `the columns ${listed(named, 20)}`
    : `${named.length ? `${listed(named)} and ` : ""}the same columns of numbers as the other devices`;
  const classes = news.classes.length ? ` Its classes are ${listed(news.classes)}.` : "";
  write("needs", `The job needs ${needs}.${classes}`);
}

export function showSources(recorded?: Recorded): void {
  element("sources").hidden = !recorded;
  write("recordings-choice", `My ${counted(recorded?.recordings.length ?? 0, "recording")}`);
  if (recorded && !input("file").files?.length) input("from-recordings").checked = true;
}

/** Offer the copy that an earlier tab kept, as if it had just been picked. */
export function offerFile(file?: File): void {
  if (!file || input("file").files?.length) return;
  const picked = new DataTransfer();
  picked.items.add(file);
  input("file").files = picked.files;
  input("from-file").checked = true;
}

/** On a small screen the reason would otherwise lie below the fields, out of sight. */
export function showProblem(problem: string): void {
  write("problem", problem);
  if (!problem) return;
  element("problem").focus({ preventScroll: true });
  element("problem").scrollIntoView({ block: "center" });
}

export function typedName(): string {
  const name = input("device").value.trim();
  const [stray] = /[^A-Za-z0-9_.-]/u.exec(name) ?? [];
  const plain = name
    .normalize("NFKD")
    .replace(/\s+/g, "-")
    .replace(/[^A-Za-z0-9_.-]/g, "")
    .replace(/^[_.-]+/, "");
  const cure = `Try ${quoted(plain.slice(0, LONGEST_NAME) || "phone-1")}.`;
  if (!name) throw new EdgeflError(`This device needs a name. ${cure}`);
  if (stray) throw new EdgeflError(`A name cannot hold ${stray.trim() ? quoted(stray) : "a space"}. ${cure}`);
  if (/^[_.-]/.test(name)) throw new EdgeflError(`A name must start with a letter or a digit. ${cure}`);
  if (name.length > LONGEST_NAME) throw new EdgeflError(`A name has at most ${LONGEST_NAME} characters.`);
  return name;
}

/** A file is copied, because a browser stops reading the original once it changes. */
export async function chosenSource(recorded?: Recorded): Promise<Source> {
  if (recorded && input("from-recordings").checked) return recorded;
  const file = input("file").files?.[0];
  const canRecord = element("record").offsetParent !== null;
  if (!file) throw new EdgeflError(`${canRecord ? "Record some motion, or pick" : "Pick"} a file to train on.`);
  try {
    await checkFile(file);
    return new File([await file.arrayBuffer()], file.name);
  } catch (error) {
    input("file").value = ""; // or picking the same file again would change nothing
    if (error instanceof EdgeflError) throw error;
    throw new EdgeflError(`${file.name} has changed or moved since you picked it. Pick it again.`);
  }
}
