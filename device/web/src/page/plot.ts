/** The last seconds of acceleration, drawn as they come. */

import type { Reading } from "../motion/recordings.ts";

const SECONDS = 5;
const LEAST_REACH = 12; // m/s², so that a phone at rest draws flat lines

export function plot(canvas: HTMLCanvasElement, readings: readonly Reading[]): void {
  const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
  const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
  const end = readings.at(-1)?.[0] ?? 0;
  const shown = readings.slice(readings.findLastIndex(([time]) => time < end - SECONDS) + 1);
  const reach = 1.05 * Math.max(LEAST_REACH, ...shown.flatMap((reading) => reading.slice(1, 4).map(Math.abs)));
  const pen = canvas.getContext("2d")!;
  pen.lineWidth = 1.5 * devicePixelRatio;
  [..."xyz"].forEach((axis, channel) => {
    pen.strokeStyle = getComputedStyle(canvas).getPropertyValue(`--${axis}`);
    pen.beginPath();
    for (const reading of shown) {
      pen.lineTo(width * (1 - (end - reading[0]) / SECONDS), (height / 2) * (1 - reading[1 + channel] / reach));
    }
    pen.stroke();
  });
}
