/** Recording motion under a label, and the list of what has been recorded. */

import { MISSING } from "../data/cells.ts";
import { classKey, className, listed, quoted } from "../data/names.ts";
import { EdgeflError } from "../errors.ts";
import { unrecordable } from "../motion/channels.ts";
import { logOf, stretches, type Reading, type Recorded, type Recording } from "../motion/recordings.ts";
import { motionObstacle } from "../motion/sensor.ts";
import type { Storage } from "../storage.ts";
import { create, element, offer, write } from "./dom.ts";
import { listenOnTap, type Spell } from "./listener.ts";
import type { Heard, News } from "./news.ts";

const LONGEST = 300; // seconds
const SAVE_EVERY = 2; // seconds, which is all that a reload can cost a recording

export class Recorder {
  private inUse = false;

  constructor(
    private recordings: Recording[],
    private readonly storage: Storage,
    private readonly heard: Heard,
    private readonly changed: () => void,
  ) {
    listenOnTap("record", () => this.begin());
    element("export").addEventListener("click", () => offer("export", logOf(this.recorded!, heard.news!.label, true)));
  }

  /** Undefined while there is nothing that this job could use. */
  get recorded(): Recorded | undefined {
    const { news } = this.heard;
    if (!suits(news) || !this.recordings.length) return undefined;
    return { recordings: this.recordings, columns: news.columns, rate: news.rate };
  }

  /** Recordings that the job is training on can be added to, but not deleted. */
  set used(inUse: boolean) {
    this.inUse = inUse;
    this.showList();
  }

  /** Follow the news. */
  show(): void {
    const { news } = this.heard;
    element("recorder").hidden = !suits(news);
    // Until its columns are known, the job is more likely one on files.
    const place = news?.columns.length ? "before" : "after";
    const neighbour = element("form")[place === "before" ? "previousElementSibling" : "nextElementSibling"];
    if (neighbour !== element("recorder")) element("form")[place](element("recorder"));
    write("record-hint", suits(news) ? this.advice(news) : "");
    element("recordable").hidden = motionObstacle() !== undefined;
    write("unrecordable", motionObstacle() ?? "");
    element("labelling").hidden = !this.labelled;
    const known = new Set([...(news?.classes ?? []), ...this.recordings.map(({ label }) => label)]);
    const choices = [...known].filter(Boolean).slice(0, 12);
    if (element("labels").textContent !== choices.join("")) element("labels").replaceChildren(...choices.map(choice));
  }

  private advice(news: News): string {
    const labels = new Set([...news.classes, ...this.recordings.map(({ label }) => label)].map(classKey));
    const length = `for at least ${leastSeconds(news)} s`;
    if (!this.labelled) return `Record ${length}.`;
    if (labels.size === 1 && this.recordings.length) return `Now record a second label, ${length}. A model needs two.`;
    return `Record each motion ${length}.`;
  }

  private get labelled(): boolean {
    return this.heard.news?.objective === "classification";
  }

  private begin(): Spell {
    const { columns, classes, window, rate } = this.heard.news!;
    const label = this.labelled ? checkedLabel(element<HTMLInputElement>("label").value, classes) : "";
    const began = Date.now();
    const taken = (readings: Reading[]): Recording | undefined =>
      stretches(readings, rate).some((rows) => rows.length >= Math.max(window, 2))
        ? { began, label, readings: readings.map(([time, ...values]) => [time - readings[0][0], ...values]) }
        : undefined;
    let savedAt = 0;
    write("record-progress", "Waiting for the sensors");
    return {
      columns,
      update: (readings) => {
        const seconds = lengthOf(readings);
        write("record-progress", `Recording${label && ` “${label}”`}: ${Math.floor(seconds)} s`);
        if (seconds - savedAt >= SAVE_EVERY) {
          savedAt = seconds;
          const recording = taken(readings);
          if (recording) void this.storage.keepRecording(recording);
        }
        if (seconds >= LONGEST) write("record-problem", `A recording ends by itself after ${LONGEST / 60} minutes.`);
        return seconds < LONGEST;
      },
      ended: (readings) => {
        const recording = taken(readings);
        const least = leastSeconds(this.heard.news!);
        if (!recording) return write("record-problem", `That was too short to keep. Record for at least ${least} s.`);
        void this.storage.keepRecording(recording);
        void navigator.storage?.persist?.();
        this.replace([...this.recordings, recording]);
      },
    };
  }

  private replace(recordings: Recording[]): void {
    this.recordings = recordings;
    this.show();
    this.showList();
    this.changed();
  }

  private showList(): void {
    const items = this.recordings.map((recording) => {
      const name = `${recording.label || "Recording"}, ${lengthOf(recording.readings).toFixed(1)} s`;
      const button = create("button", { textContent: "Delete", ariaLabel: `Delete ${name}`, hidden: this.inUse });
      button.addEventListener("click", () => {
        void this.storage.deleteRecording(recording);
        this.replace(this.recordings.filter((one) => one !== recording));
      });
      const item = create("li", {});
      item.append(create("span", { textContent: name }), button);
      return item;
    });
    element("recordings").replaceChildren(...items);
    element("export").hidden = !items.length;
  }
}

/** A regression needs numbers that no sensor of a phone gives. */
function suits(news?: News): news is News {
  return news !== undefined && news.objective !== "regression" && !unrecordable(news.columns).length;
}

function leastSeconds({ least, window, rate }: News): number {
  return least ?? (Math.ceil(window / rate) || 1);
}

function choice(label: string): HTMLElement {
  const onclick = () => (element<HTMLInputElement>("label").value = label);
  return create("button", { textContent: label, onclick });
}

function checkedLabel(typed: string, classes: string[]): string {
  const label = className(typed);
  const hint = classes.length ? `, such as ${listed(classes, 2)}` : "";
  if (!label) throw new EdgeflError(`Say first what you are about to record${hint}.`);
  if (MISSING.includes(classKey(label)) || /[\p{Cc}\ufffd]/u.test(label)) {
    throw new EdgeflError(`${quoted(label)} cannot be a label. Choose another word.`);
  }
  return classes.find((name) => classKey(name) === classKey(label)) ?? label;
}

function lengthOf(readings: Reading[]): number {
  return readings.length && readings.at(-1)![0] - readings[0][0];
}
