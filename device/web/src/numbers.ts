export function range(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function product(values: readonly number[]): number {
  return values.reduce((total, value) => total * value, 1);
}

/** As Python and C round. Math.round sends every tie upwards. */
export function roundHalfEven(value: number): number {
  const nearest = Math.round(value);
  return nearest - value === 0.5 && nearest % 2 ? nearest - 1 : nearest;
}

/** How often each of 0 to size − 1 occurs. */
export function tally(values: readonly number[], size: number): Uint32Array {
  const counts = new Uint32Array(size);
  for (const value of values) counts[value]++;
  return counts;
}
