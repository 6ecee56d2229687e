/** Keeping the screen on, since a phone suspends the page when it goes off. Only a secure origin may. */

import { write } from "./dom.ts";

const reasons = new Set<string>();
let lock: WakeLockSentinel | undefined;
let turn = Promise.resolve();

export function keepAwake(reason: string, wanted: boolean): void {
  if (reasons.has(reason) === wanted) return;
  reasons[wanted ? "add" : "delete"](reason);
  review();
}

function review(): void {
  turn = turn.then(settle);
}

async function settle(): Promise<void> {
  if (!reasons.size) await lock?.release();
  else if (!document.hidden && lock?.released !== false) {
    lock = await navigator.wakeLock?.request("screen").catch(() => undefined);
    lock?.addEventListener("release", show);
  }
  show();
}

function show(): void {
  const held = lock?.released === false;
  write(
    "awake",
    held ? "Keep this page in front. The screen stays on." : "Keep this page in front, and the screen on.",
  );
}

// A hidden page loses its lock. Safari may give one only in answer to a tap.
document.addEventListener("visibilitychange", review);
document.addEventListener("click", review);
