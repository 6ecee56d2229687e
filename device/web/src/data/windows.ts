/** Sliding windows over a log, as row numbers: no values are copied. */

import { EdgeflError } from "../errors.ts";
import { range, sum } from "../numbers.ts";
import type { Warn } from "./samples.ts";
import { stepsAhead, type Settings } from "./settings.ts";

const GAP_IN_STEPS = 2.5; // jitter and one lost row pass; two lost rows do not
const STEPS_FOR_MEDIAN = 100_000;

export interface Log {
  name: string;
  steps: number[]; // the time since the row before; NaN where it is unknown
  labels: number[];
  groups: number[];
}

/**
 * The first row of each window, and the row whose label it takes by default.
 * With its horizon, none crosses a change of group, a gap or a step back in time.
 */
export function windowStarts(
  { name, steps, labels, groups }: Log,
  settings: Settings,
  warn: Warn,
): Map<number, number> {
  const [window, stride] = [settings.window + stepsAhead(settings), settings.stride || settings.window];
  const byLabel = settings.objective === "classification" && !settings.window_label;
  const longestStep = longestUnbrokenStep(name, steps, settings);
  const unbroken = (row: number) => steps[row] >= 0 && steps[row] <= longestStep && groups[row] === groups[row - 1];
  const edges = [
    0,
    ...range(steps.length).filter((row) => row && (!unbroken(row) || (byLabel && labels[row] !== labels[row - 1]))),
    steps.length,
  ];
  const starts = new Map<number, number>();
  const tooShort = [];
  for (let at = 0, isEvent = false; at + 1 < edges.length; at++) {
    const [first, end] = [edges[at], edges[at + 1]];
    for (let start = first; start + window <= end; start += stride) starts.set(start, start);
    if (end - first < window && !isEvent) tooShort.push(end - first);
    const events = (
      byLabel && end - first >= window ? eventStarts(first, end, edges[at + 2], window, stride) : []
    ).filter(
      (start) =>
        range(window - 1).every((row) => unbroken(start + row + 1)) && encloses(labels.slice(start, start + window)),
    );
    for (const start of events) starts.set(start, end);
    isEvent = events.length > 0;
  }
  if (!starts.size) {
    throw new EdgeflError(
      `${name} gives no window of ${window} rows: its longest stretch with ${byLabel ? "one label and " : ""}no gap in time has ` +
        `${tooShort.reduce((longest, length) => Math.max(longest, length))}. Record for longer, or lower data.window.`,
    );
  }
  if (sum(tooShort) > 0.1 * steps.length) {
    warn(`${name}: ${sum(tooShort)} of ${steps.length} rows are in stretches too short for a window.`);
  }
  return starts;
}

/** Of windows that begin in the stretch from `first`, at its stride if they can, and hold all of the next one. */
function eventStarts(first: number, event: number, end: number | undefined, window: number, stride: number): number[] {
  if (end === undefined || end - event >= window - 1) return [];
  const earliest = end + 1 - window;
  const strided = range(event - earliest)
    .map((row) => earliest + row)
    .filter((start) => (start - first) % stride === 0);
  return strided.length ? strided : [earliest];
}

/** Whether a window's second label lies within it, once or in a burst, with no other beside it. */
function encloses(labels: number[]): boolean {
  const runs = labels.filter((label, row) => label !== labels[row - 1]);
  return runs.length % 2 === 1 && runs[1] >= 0 && runs.slice(3).every((label, run) => label === runs[run + 1]);
}

/** By `data.window_label`. For "any", each label outranks the `background` ones. Ties go to the last row's. */
export function windowLabel(labels: number[], rule: string, background: number[]): number {
  const last = labels.at(-1)!;
  if (rule !== "majority" && rule !== "any") return last;
  const votes = (label: number) =>
    2 * labels.filter((other) => other === label).length +
    Number(label === last) +
    (rule === "any" && label >= 0 && !background.includes(label) ? 4 * labels.length : 0);
  const candidates = [...new Set(labels)].sort((one, other) => one - other);
  return candidates.reduce((best, label) => (votes(label) > votes(best) ? label : best));
}

function longestUnbrokenStep(name: string, steps: number[], settings: Settings): number {
  const rising = steps.filter((step) => step > 0); // without zeros, so that a coarse clock makes no gaps
  if (steps.filter((step) => step < 0).length > rising.length + 1) {
    throw new EdgeflError(`${name}: time mostly runs backwards, and so would windows. Sort the rows oldest first.`);
  }
  if (settings.max_gap || !rising.length) return Math.fround(settings.max_gap);
  const every = 1 + Math.floor(rising.length / STEPS_FOR_MEDIAN);
  const sorted = Float32Array.from(rising.filter((_, index) => index % every === 0)).sort();
  const median = Math.fround((sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2);
  return Math.fround(GAP_IN_STEPS * median);
}
