/** What the page's own server says about the job. edgefl/platforms/web/news.py writes it. */

const EVERY = 1000; // milliseconds
const PATIENCE = 5000;

export interface News {
  job: string;
  run?: string; // this and `least` are absent from news that an earlier page stored
  served: string; // differs each time the job is served
  objective: string;
  label: string; // the label column, if the job needs one
  columns: string[]; // the features, once they are known
  others: string[]; // any further columns that a file must have
  classes: string[];
  window: number;
  least?: number; // seconds to record of each label, for the model to get a score
  rate: number; // rows a second of a recording
  state: "starting" | "waiting" | "running" | "finished" | "failed" | "stopped";
  round: number;
  rounds: number | null;
  awaiting: string[]; // the first few
  awaited: number;
  score: string;
  unrelated?: string[]; // the first few devices that share no class with the others
}

/** The last that was heard, and whether the server still answers. */
export interface Heard {
  news?: News;
  fresh: boolean;
}

/** Where another job is served here now, the page gives way to that job's. */
export async function fetchNews(job: string): Promise<News | undefined> {
  try {
    const response = await fetch("job.json", { cache: "no-store", signal: AbortSignal.timeout(PATIENCE) });
    const news = response.ok ? await response.json() : {};
    if (news.state && news.job !== job) location.reload();
    return news.job === job ? news : undefined;
  } catch {
    return undefined;
  }
}

export async function followNews(job: string, heard: Heard, changed: () => void): Promise<never> {
  for (;;) {
    const news = await fetchNews(job);
    const before = JSON.stringify(heard);
    Object.assign(heard, { news: news ?? heard.news, fresh: news !== undefined });
    if (JSON.stringify(heard) !== before) changed();
    await new Promise((resolve) => setTimeout(resolve, EVERY));
  }
}

export function roundInWords(round: number, rounds?: number | null): string {
  return rounds ? `${round} of ${Math.max(round, rounds)}` : `${round}`;
}
