/** The taps and cuts of a bank of filters, drawn from its seed as device/edgefl_device/program/filters.py draws them. */

import { Tensor } from "onnxruntime-web/wasm";
import { range, sum } from "../numbers.ts";
import { GOLDEN, mix } from "../random.ts";

const [TAPS, RIVALS, MOST_INPUTS] = [9, 4, 3];
const UNCENTRED = 0.15;
const CUT_OCTAVES = 6;
const MIDDLE = TAPS >> 1;
const ENERGY = sum(range(TAPS).map((tap) => (tap - MIDDLE) ** 2));

export type Bank = [seed: number, channels: number, length: number, groups: number];

/** Which rows each group reads, and at what dilation, is part of the graph. */
export function drawFilters([seed, channels, length, groups]: Bank): { taps: Tensor; cuts: Tensor } {
  const [inputs, octaves] = [Math.min(channels, MOST_INPUTS), Math.log2((length - 1) / (TAPS - 1))];
  let turn = 0;
  const take = (count: number) => range(count).map(() => mix(mix(seed) + Math.imul(GOLDEN, turn++)) / 2 ** 32);
  const signs = (count: number) => take(count).map((draw) => (draw < 0.5 ? -1 : 1));

  const dilations = take(groups).map((draw, group) => Math.floor(2 ** (((group + draw) / groups) * octaves)));
  const used = take(groups).map((draw) => 1 + Math.floor(draw * inputs));
  const orders = range(groups * RIVALS * inputs).map(() => {
    const draws = take(TAPS);
    return range(TAPS).sort((one, other) => draws[one] - draws[other]);
  });
  const [shifts, uncentred] = [signs(orders.length), take(groups * RIVALS).map((draw) => draw < UNCENTRED)];
  const [sides, sizes] = [signs(groups * RIVALS), take(groups * RIVALS)];

  // Like groups stand together, and of one dilation the padded, which are the even ones, come last.
  const sorted = range(groups).sort((one, other) => dilations[one] - dilations[other] || (other % 2) - (one % 2));
  const filters = sorted.flatMap((group) => range(RIVALS).map((rival) => group * RIVALS + rival));
  const taps = filters.flatMap((filter) =>
    range(inputs).flatMap((input) => {
      const [row, rows] = [filter * inputs + input, used[Math.floor(filter / RIVALS)]];
      const shift = uncentred[filter] ? shifts[row] : 0;
      return orders[row].map((tap) => (input < rows ? (tap - MIDDLE + shift) / Math.sqrt(ENERGY * rows) : 0));
    }),
  );
  const cuts = filters.map((filter) => sides[filter] * 2 ** (-CUT_OCTAVES * sizes[filter]));
  return {
    taps: new Tensor(Float32Array.from(taps), [groups, RIVALS, inputs, TAPS]),
    cuts: new Tensor(Float32Array.from(cuts), [groups, RIVALS]),
  };
}
