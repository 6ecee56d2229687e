/** What a phone's sensors give, and the column names that ask for it. */

import { nameKey } from "../data/names.ts";

/** Acceleration in m/s² with gravity, then rotation in rad/s, on Android's axes. */
export const CHANNELS = ["acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"];

const SPELLINGS = /^(?:(a|acc|accel|accelerometer)|g|gyr|gyro|gyroscope)[ _.-]?([xyz])$/;

/** The position in CHANNELS that a column names, as "ax", "accX" and "accel_x" all name the first. */
export function channelOf(column: string): number | undefined {
  const [, linear, axis] = SPELLINGS.exec(nameKey(column)) ?? [];
  return axis ? (linear ? 0 : 3) + "xyz".indexOf(axis) : undefined;
}

/** Those of the columns that no sensor of a phone gives. */
export function unrecordable(columns: readonly string[]): string[] {
  return columns.filter((column) => channelOf(column) === undefined);
}
