/** Shamir, 1979: "How to Share a Secret". Secrets and shares are numbers below 2²⁵⁵ − 19, as 32 bytes. */

import { bytesToNumberLE, numberToBytesLE } from "@noble/curves/utils.js";
import { randomBytes } from "@noble/hashes/utils.js";
import { range } from "../numbers.ts";

export const SIZE = 32;
const PRIME = 2n ** 255n - 19n;

/** From twice as many random bits, which leave no bias. */
export function newSecret(): Uint8Array {
  return numberToBytesLE(bytesToNumberLE(randomBytes(2 * SIZE)) % PRIME, SIZE);
}

/** Any `threshold` of the shares give the secret, and fewer say nothing of it. */
export function split(secret: Uint8Array, count: number, threshold: number): Uint8Array[] {
  const coefficients = [...range(threshold - 1).map(newSecret), secret].map(bytesToNumberLE);
  const at = (x: bigint) => coefficients.reduce((y, coefficient) => (y * x + coefficient) % PRIME);
  return range(count).map((place) => numberToBytesLE(at(BigInt(place + 1)), SIZE));
}
