/**
 * The service worker, with which the page still loads once its coordinator has gone. The server adds a line that
 * changes with the page, so that the browser then installs this again and copies the new files.
 */

const FILES = ["./", "page.css", "page.js", "worker.js", "runtime.wasm"];
const CACHE = "edgefl";
const PATIENCE = 4000; // milliseconds for the server to start answering

interface WorkerEvent extends Event {
  request: Request;
  waitUntil(work: Promise<unknown>): void;
  respondWith(response: Promise<Response>): void;
}

const scope = self as unknown as {
  addEventListener(type: string, listener: (event: WorkerEvent) => void): void;
  skipWaiting(): Promise<void>;
  clients: { claim(): Promise<void> };
};

scope.addEventListener("install", (event) => event.waitUntil(install()));
scope.addEventListener("activate", (event) => event.waitUntil(scope.clients.claim()));
scope.addEventListener("fetch", (event) => {
  const { pathname } = new URL(event.request.url);
  const isOurs = FILES.some((file) => new URL(file, location.href).pathname === pathname);
  if (isOurs) event.respondWith(servedOrCopied(event.request));
});

async function install(): Promise<void> {
  await (await caches.open(CACHE)).addAll(FILES);
  await scope.skipWaiting();
}

async function servedOrCopied(request: Request): Promise<Response> {
  const served = fetch(request);
  const late = new Promise<undefined>((resolve) => setTimeout(resolve, PATIENCE));
  const response = await Promise.race([served.catch(() => undefined), late]);
  return response?.ok ? response : ((await caches.match(request, { ignoreSearch: true, ignoreVary: true })) ?? served);
}
