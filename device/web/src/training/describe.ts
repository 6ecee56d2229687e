/** The figures that a device gives about its data. */

import type { Samples } from "../data/samples.ts";
import { roundHalfEven } from "../numbers.ts";

const BINS = 32;
const REACH = 4; // deviations either side of the mean

/** [2][channels]: the sums, over samples, of a sample's mean value and of its mean square. */
export function channelSums(samples: Samples): Float64Array {
  const [channels, length = 1] = samples.shape;
  const sums = new Float64Array(2 * channels);
  visitValues(samples, (channel, value) => {
    sums[channel] += value / length;
    sums[channels + channel] += (value * value) / length;
  });
  return sums;
}

/** [3][outputs]: how many targets are known, their sum, and that of their squares. A forecast's are changes. */
export function targetSums(samples: Samples): Float64Array {
  const outputs = samples.classes.length;
  const sums = new Float64Array(3 * outputs);
  for (const position of samples.labels.keys()) {
    const last = samples.table.horizon ? samples.lastValues(position) : [];
    samples.targets(position).forEach((value, output) => {
      const target = value - (last[output] ?? 0);
      if (!Number.isNaN(target)) [0, 1, 2].forEach((power) => (sums[power * outputs + output] += target ** power));
    });
  }
  return sums;
}

/**
 * Sums and then sums of squares, with each mean and deviation as the nearest power of two: enough to tell a wrong unit
 * by. A mean within its own deviation counts as none. It changes `sums`.
 */
export function sketch(sums: Float64Array, countOf: (at: number) => number): void {
  const half = sums.length / 2;
  for (let at = 0; at < half; at++) {
    const count = countOf(at);
    const mean = sums[at] / count;
    const deviation = Math.sqrt(Math.max(sums[half + at] / count - mean ** 2, 0));
    const [size, spread] = [Math.abs(mean), deviation].map((value) => 2 ** roundHalfEven(Math.log2(value)));
    const rough = size < spread ? 0 : Math.sign(mean) * size;
    [sums[at], sums[half + at]] = [count * rough, count * (rough ** 2 + spread ** 2)];
  }
}

/** [channels][bins]: counts of the values, normalised by `scale`'s means and deviations. The end bins take the rest. */
export function valueHistograms(samples: Samples, scale: Float32Array): Uint32Array {
  const [channels] = samples.shape;
  const counts = new Uint32Array(channels * BINS);
  visitValues(samples, (channel, value) => {
    const position = ((value - scale[channel]) / scale[channels + channel] + REACH) / (2 * REACH);
    counts[channel * BINS + Math.max(0, Math.min(Math.floor(position * BINS), BINS - 1))]++;
  });
  return counts;
}

function visitValues(samples: Samples, visit: (channel: number, value: number) => void): void {
  const [, length = 1] = samples.shape;
  for (const position of samples.labels.keys()) {
    samples.sample(position).forEach((value, index) => visit(Math.floor(index / length), value));
  }
}
