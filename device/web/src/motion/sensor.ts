/** The phone's accelerometer and gyroscope, through `devicemotion`: the one interface that iOS has too. */

import { EdgeflError } from "../errors.ts";
import { checkSensors, type Reading } from "./recordings.ts";

const PATIENCE = 5000; // milliseconds for the first reading

/** iOS gives the opposite of the acceleration that the standard and Android give. An iPad calls itself a Mac. */
const SIGN = /iPhone|iPad|iPod|Macintosh/.test(navigator.userAgent) && navigator.maxTouchPoints > 0 ? -1 : 1;

/** Why no page at this address can read motion, if that is so. */
export function motionObstacle(): string | undefined {
  if (!isSecureContext) return "A browser gives motion only to a page on HTTPS. Serve this one with --page-tls.";
  return "DeviceMotionEvent" in window ? undefined : "This browser does not give motion readings.";
}

/**
 * Hand each reading to `take` until `signal` aborts. It settles once the first has come.
 * Call it straight from a tap: iOS refuses to ask for permission at any other time.
 */
export async function readMotion(
  columns: readonly string[],
  take: (reading: Reading) => void,
  signal: AbortSignal,
): Promise<void> {
  await askPermission();
  await new Promise<void>((resolve, reject) => {
    const silent = new EdgeflError(
      "No motion readings came. This device has no such sensor, or its browser blocks it.",
    );
    setTimeout(reject, PATIENCE, silent);
    signal.addEventListener("abort", () => resolve());
    const onMotion = (event: DeviceMotionEvent) => {
      const reading = readingOf(event);
      if (Number.isNaN(reading[1])) return;
      try {
        checkSensors(reading, columns);
      } catch (error) {
        return reject(error);
      }
      resolve();
      take(reading);
    };
    addEventListener("devicemotion", onMotion, { signal });
  });
}

async function askPermission(): Promise<void> {
  const events = DeviceMotionEvent as { requestPermission?(): Promise<string> };
  if (!events.requestPermission || (await events.requestPermission().catch(() => "denied")) === "granted") return;
  throw new EdgeflError(
    "This page is not allowed to read motion. Allow it in the site's settings; on an iPhone, quit the browser, " +
      "open the page again, and choose Allow.",
  );
}

function readingOf({
  timeStamp,
  accelerationIncludingGravity: linear,
  rotationRate: turn,
}: DeviceMotionEvent): Reading {
  return [
    timeStamp / 1000,
    ...[linear?.x, linear?.y, linear?.z].map((value) => SIGN * (value ?? NaN)),
    ...[turn?.alpha, turn?.beta, turn?.gamma].map((degrees) => ((degrees ?? NaN) * Math.PI) / 180),
  ];
}
