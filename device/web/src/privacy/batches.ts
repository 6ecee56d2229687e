/**
 * The floor on sums: no sum that the page sends, and no difference of two, covers only a few samples.
 *
 * Samples are put in batches of at least FLOOR. Every sum is over whole batches, and a batch is only ever divided into
 * such batches. Unlike a device's state, this record never goes back with a round that is repeated.
 */

import { grouped, range } from "../numbers.ts";

export const FLOOR = 10;

export enum Side {
  Held = -1,
  Training,
  Between,
  Validation,
}

export interface Batches {
  of: Map<number, number>; // each sample's batch, by its key
  list: { side: Side; size: number }[];
  changes: number;
}

export interface Candidate {
  key: number;
  group: number; // a batch lies within one
  wanted: Side;
}

export function noBatches(): Batches {
  return { of: new Map(), list: [], changes: 0 };
}

/**
 * The side on which each sample may be summed now, as near to the wanted one as the floor allows. With `joint`, the
 * sum over all sides is sent too, so a side of too few samples borrows from the training side. Otherwise it waits.
 */
export function sidesOf(batches: Batches, samples: Candidate[], joint: boolean): Side[] {
  const present = () => {
    const known = samples.filter(({ key }) => batches.of.has(key));
    return grouped(known, ({ key }) => batches.of.get(key)!);
  };
  for (const members of present()) partFromTheGone(batches, members);
  for (const members of present()) follow(batches, members);
  const fresh = samples.filter(({ key }) => !batches.of.has(key));
  for (const members of grouped(fresh, ({ group, wanted }) => (joint ? group : 3 * group + wanted))) {
    if (members.length >= FLOOR) admit(batches, members);
  }
  const summable = new Set(present().flatMap((members) => (isWhole(batches, members) ? members : [])));
  return samples.map((one) => (summable.has(one) ? batchOf(batches, one).side : Side.Held));
}

function batchOf(batches: Batches, { key }: Candidate): Batches["list"][number] {
  return batches.list[batches.of.get(key)!];
}

function isWhole(batches: Batches, members: Candidate[]): boolean {
  return batchOf(batches, members[0]).size === members.length;
}

/** Make those a batch of their own. */
function form(batches: Batches, members: Candidate[], side: Side): void {
  const number = batches.list.push({ side, size: members.length }) - 1;
  for (const one of members) {
    if (batches.of.has(one.key)) batchOf(batches, one).size--;
    batches.of.set(one.key, number);
  }
  batches.changes++;
}

/** Where only a few have left a batch, its oldest go with them. */
function partFromTheGone(batches: Batches, members: Candidate[]): void {
  const { side, size } = batchOf(batches, members[0]);
  const staying = members.slice(Math.max(FLOOR - (size - members.length), 0));
  if (size > members.length && staying.length >= FLOOR) form(batches, staying, side);
}

/** As a log grows, samples pass from the validation part to the training part. None goes back. */
function follow(batches: Batches, members: Candidate[]): void {
  const { side } = batchOf(batches, members[0]);
  if (side === Side.Training || !isWhole(batches, members)) return;
  divided(members).forEach((piece, to) => {
    if (piece.length && (to !== side || piece.length < members.length)) form(batches, piece, to);
  });
}

function admit(batches: Batches, members: Candidate[]): void {
  const pieces = divided(members);
  const trains = 2 * members.filter(({ wanted }) => wanted === Side.Training).length >= members.length;
  // Too few to part, and of more use in training.
  if (trains && pieces[Side.Between].length === members.length) return form(batches, members, Side.Training);
  pieces.forEach((piece, side) => piece.length && form(batches, piece, side));
}

/** One batch as several, by side. What cannot be on the side that it wants goes between. */
function divided(members: Candidate[]): Candidate[][] {
  let [training, between, validation] = range(3).map((side) => members.filter(({ wanted }) => wanted === side));
  if (validation.length < FLOOR) [between, validation] = [[...between, ...validation], []];
  const spare = (side: Candidate[]) => {
    const left = side.length - (between.length && Math.max(FLOOR - between.length, 0));
    return left >= FLOOR ? left : 0;
  };
  between = [...training.splice(spare(training)), ...between];
  between = [...between, ...validation.splice(0, validation.length - spare(validation))];
  return [training, between, validation];
}
