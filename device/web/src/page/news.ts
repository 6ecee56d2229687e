/** What the page's own server says about the job. edgefl/platforms/web/news.py writes it. */

const EVERY = 1000; // milliseconds
const PATIENCE = 5000;

export interface News {
  served: string; // differs each time the job is served
  objective: string;
  label: string; // the label column, if the job needs one
  columns: string[]; // the features, once they are known
  others: string[]; // any further columns that a file must have
  classes: string[];
  window: number;
  rate: number; // rows a second of a recording
  state: "starting" | "waiting" | "running" | "finished" | "failed" | "stopped";
  round: number;
  rounds: number | null;
  awaiting: string[]; // the first few
  awaited: number;
  score: string;
}

/** The last that was heard, and whether the server still answers. */
export interface Heard {
  news?: News;
  fresh: boolean;
}

export async function fetchNews(): Promise<News | undefined> {
  try {
    const response = await fetch("job.json", { cache: "no-store", signal: AbortSignal.timeout(PATIENCE) });
    const news = response.ok ? await response.json() : {};
    return news.state ? news : undefined;
  } catch {
    return undefined;
  }
}

export async function followNews(heard: Heard, changed: () => void): Promise<never> {
  for (;;) {
    const news = await fetchNews();
    const before = JSON.stringify(heard);
    Object.assign(heard, { news: news ?? heard.news, fresh: news !== undefined });
    if (JSON.stringify(heard) !== before) changed();
    await new Promise((resolve) => setTimeout(resolve, EVERY));
  }
}

export function roundInWords(round: number, rounds?: number | null): string {
  return rounds ? `${round} of ${Math.max(round, rounds)}` : `${round}`;
}
