/** The figures that a device gives about its data. */

import type { Samples } from "../data/samples.ts";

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
