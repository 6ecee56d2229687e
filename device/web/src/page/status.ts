/** One true sentence on what is happening, from all that the page knows. */

import { roundInWords, type Heard, type News } from "./news.ts";

const CONNECTING = 5; // seconds before a link that is down counts as trouble
const PATIENCE = 15; // likewise for a silent coordinator

export type Phase = "seeking" | "reading" | "loading" | "idle" | "busy" | "training" | "stopped" | "missed";

export interface Contact {
  phase: Phase;
  device: string;
  broker: string;
  networked: boolean; // the phone has a network at all
  downFor?: number; // seconds, while the link to the broker is down
  flapping: boolean; // the broker keeps taking the connection and ending it
  silentFor: number;
  heartbeat: number;
  labels?: number; // that its own data has
  hasModel: boolean; // the one that the job ended with
  slept: boolean; // the page was suspended, and has not heard the coordinator since
}

const MISSED =
  "The job ended before its final model reached this phone. Keep this page open: serving the job again sends it.";
const ENDED = "The job has ended, and this phone has its final model.";
const STOPPED = "The coordinator was stopped. This page carries on when the job is served again.";
const DOING: Partial<Record<Phase, string>> = {
  seeking: "Looking for the coordinator",
  stopped: "Looking for the coordinator",
  reading: "Reading the data",
  loading: "Loading the training code",
  busy: "Doing a task for the coordinator",
  training: "Training",
};

export function status(contact: Contact, { news, fresh }: Heard): string {
  const { phase, downFor, silentFor, heartbeat } = contact;
  const goesOn = fresh && ["starting", "waiting", "running"].includes(news!.state);
  const unheard = (downFor ?? 0) >= CONNECTING || silentFor >= Math.max(PATIENCE, 2 * heartbeat);
  const apart = unheard || downFor !== undefined || phase === "seeking";
  if (!(goesOn && unheard)) {
    if (phase === "missed" || (apart && news?.state === "finished")) return contact.hasModel ? ENDED : MISSED;
    const stopped = phase === "stopped" || (apart && news?.state === "stopped");
    if (stopped && (fresh || !contact.slept)) return STOPPED;
    if (apart && news?.state === "failed") return "The job failed. The coordinator's terminal says why.";
  }
  if (contact.flapping) return `The broker keeps ending the connection. Is another device or tab "${contact.device}"?`;
  if (unheard) return goesOn ? obstacle(contact) : outOfTouch(contact, news);
  if (downFor !== undefined) return "Connecting to the broker";
  return DOING[phase] ?? waiting(contact, fresh ? news : undefined);
}

/** The job as someone who has not joined sees it. */
export function jobInWords({ news, fresh }: Heard): string {
  if (news?.state === "finished") return "This job has ended.";
  if (news?.state === "failed") return "This job failed.";
  if (news?.state === "stopped") return "The coordinator was stopped.";
  if (!news || !fresh) return `The coordinator cannot be reached.${lastKnown(news)}`;
  if (news.state === "waiting") return "The job is waiting for devices.";
  return news.round ? `The job is in round ${roundInWords(news.round, news.rounds)}.` : "The job is starting.";
}

function waiting({ device, labels }: Contact, news?: News): string {
  if (news?.state === "waiting" && news.label && !news.classes.length && labels === 1) {
    return "Joined, with only one label. Add data with a second label, or wait for a device that has one";
  }
  if (news?.state === "waiting") return "Joined. The job is waiting for other devices";
  const others = news?.awaiting.filter((name) => name !== device) ?? [];
  if (!news || !others.length) return "Waiting for the next task";
  const more = news.awaited - news.awaiting.length;
  return `The round is waiting for ${others.join(", ")}${more ? ` and ${more} more` : ""}`;
}

/** The job goes on, and something stands between it and this phone. */
function obstacle({ broker, downFor }: Contact): string {
  if (downFor === undefined) {
    return "The job goes on, but does not hear this phone. Check that the broker's access rules allow this device.";
  }
  // A browser does not say why a WebSocket failed.
  const certificate = broker.startsWith("wss:") ? ", and that this phone trusts its certificate" : "";
  return `The job goes on, but its broker at ${broker} cannot be reached. Check that it is running${certificate}.`;
}

function outOfTouch({ networked, downFor }: Contact, news?: News): string {
  if (!networked) return `This phone is offline. It carries on when it has a network again.${lastKnown(news)}`;
  const cause =
    downFor === undefined
      ? "The broker answers, but the coordinator has gone: the job has ended or was stopped."
      : "The coordinator no longer answers: the job has ended or was stopped, unless this phone has changed networks.";
  return `${cause}${lastKnown(news)} Keep this page open: it carries on, or gets the final model, if the job is served again.`;
}

function lastKnown(news?: News): string {
  return news?.round ? ` It was last seen in round ${roundInWords(news.round, news.rounds)}.` : "";
}
