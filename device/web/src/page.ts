/** The form and the figures. Text from a file or a coordinator only ever reaches `textContent`. */

import { Agent, type Progress, type View } from "./agent.ts";

const MOST_NOTES = 20;

function element<T extends HTMLElement = HTMLElement>(id: string): T {
  return document.getElementById(id) as T;
}

/** A screen reader speaks a live region each time it is written, so write only what has changed. */
function write(id: string, text: string): void {
  if (element(id).textContent !== text) element(id).textContent = text;
}

function size(bytes: number): string {
  if (bytes < 1e3) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(2)} MB`;
}

const form = element<HTMLFormElement>("form");
const download = element<HTMLAnchorElement>("download");
const notes = element("notes");
const { job, broker } = form.dataset as Record<"job" | "broker", string>;
let agent: Agent | undefined;
let wakeLock: WakeLockSentinel | undefined;

const view: View = {
  show({ activity, round, loss, bytesSent, samples }: Progress) {
    write("activity", activity);
    write("round", round?.toString() ?? "–");
    write("loss", loss?.toFixed(4) ?? "–");
    write("sent", size(bytesSent));
    write("samples", samples?.toLocaleString("en") ?? "–");
  },
  warn(message) {
    if ([...notes.children].some((note) => note.textContent === message)) return;
    notes.append(Object.assign(document.createElement("li"), { textContent: message }));
    if (notes.children.length > MOST_NOTES) notes.firstElementChild?.remove();
  },
  offerModel(file) {
    URL.revokeObjectURL(download.href);
    download.href = URL.createObjectURL(new Blob([new Uint8Array(file)], { type: "application/octet-stream" }));
    download.hidden = false;
  },
  ended(problem) {
    setAgent(undefined);
    if (problem) return showForm(problem);
    write("activity", "The job is finished");
  },
};

function setAgent(next: Agent | undefined): void {
  agent = next;
  element("running").hidden = !agent;
  void keepAwake();
}

function showForm(problem: string): void {
  form.hidden = false;
  element("progress").hidden = true;
  write("problem", problem);
  element("join").focus();
}

/** A phone suspends the page when its screen goes off. Only a secure origin may prevent that. */
async function keepAwake(): Promise<void> {
  await wakeLock?.release();
  wakeLock = agent && (await navigator.wakeLock?.request().catch(() => undefined));
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const [device, password] = ["device", "password"].map((id) => element<HTMLInputElement>(id).value.trim());
  const [file] = element<HTMLInputElement>("file").files!;
  write("problem", "");
  notes.replaceChildren();
  form.hidden = true;
  element("progress").hidden = false;
  write("progress-title", `${device}: ${file.name}`);
  element("progress-title").focus();
  setAgent(new Agent({ broker, job, device, password }, file, view));
});

element("leave").addEventListener("click", () => {
  agent?.leave();
  setAgent(undefined);
  showForm("");
});

document.addEventListener("visibilitychange", keepAwake);
element<HTMLButtonElement>("join").disabled = false;
