/** This tab's place in the job. It lasts over a reload, and no longer than the tab, since it holds the password. */

import type { Progress } from "../agent.ts";

export interface Membership {
  device: string;
  password: string;
  fromFile: boolean;
  title: string;
  progress: Progress;
  finished: boolean;
  served?: string; // as the news had it at the finish
}

export function recall(job: string): Membership | undefined {
  try {
    return JSON.parse(sessionStorage.getItem(`edgefl/1/${job}`) ?? "null") ?? undefined;
  } catch {
    return undefined; // storage is blocked, which the page reports once
  }
}

export function remember(job: string, membership?: Membership): void {
  try {
    sessionStorage.setItem(`edgefl/1/${job}`, JSON.stringify(membership ?? null));
  } catch {
    // likewise
  }
}
