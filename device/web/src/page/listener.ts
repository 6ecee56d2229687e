/** A button that turns the motion sensors on and off, with the signal drawn beside it. */

import { messageOf } from "../errors.ts";
import type { Reading } from "../motion/recordings.ts";
import { readMotion } from "../motion/sensor.ts";
import { element, write } from "./dom.ts";
import { plot } from "./plot.ts";
import { keepAwake } from "./wake.ts";

const EVERY = 100; // milliseconds

/** One spell of listening. */
export interface Spell {
  columns: readonly string[];
  /** Called ten times a second with all readings so far, of which it may drop the oldest. False ends the spell. */
  update(readings: Reading[]): boolean;
  ended(readings: Reading[]): void;
}

/** It uses the elements `name`, `name`-signal and `name`-problem. `begin` throws if the spell cannot start. */
export function listenOnTap(name: string, begin: () => Spell): void {
  const [button, figure] = [element(name), element(`${name}-signal`)];
  const invitation = button.textContent;
  let stop: (() => void) | undefined;

  const show = () => {
    button.textContent = stop ? "Stop" : invitation;
    figure.hidden = !stop;
    keepAwake(name, stop !== undefined);
  };

  async function start(): Promise<void> {
    const [spell, readings, sensors] = [begin(), [] as Reading[], new AbortController()];
    const timer = setInterval(() => {
      plot(figure.querySelector("canvas")!, readings);
      if (!spell.update(readings)) stop?.();
    }, EVERY);
    stop = () => {
      stop = undefined;
      clearInterval(timer);
      sensors.abort();
      show();
      spell.ended(readings);
    };
    show();
    await readMotion(spell.columns, (reading) => readings.push(reading), sensors.signal);
  }

  button.addEventListener("click", () => {
    write(`${name}-problem`, "");
    if (stop) return stop();
    start().catch((error) => {
      stop?.();
      write(`${name}-problem`, messageOf(error));
    });
  });

  document.addEventListener("visibilitychange", () => {
    if (!stop || !document.hidden) return;
    stop();
    write(`${name}-problem`, "It stopped when the page left the front, where a phone gives no more readings.");
  });
}
