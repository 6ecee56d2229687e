// Keeps the page's parts fresh, and sends its buttons' actions. The server has escaped all that it sends as HTML.

const element = (id) => document.getElementById(id);
const shown = new Map();

function takeToken() {
  if (!location.hash) return;
  sessionStorage.setItem("token", location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}

async function ask(path, method = "GET") {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(path === "charts" ? 120000 : 15000) })
    .catch(() => Promise.reject(new Error("The dashboard does not answer, so this page is out of date.")));
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function show(parts) {
  for (const [id, html] of Object.entries(parts)) {
    if (shown.get(id) === html) continue;
    const place = element(id);
    const [open, left] = [place.querySelector("details")?.open, place.querySelector(".rows")?.scrollLeft];
    place.innerHTML = html;
    shown.set(id, html);
    if (open !== undefined && place.querySelector("details")) {
      place.querySelector("details").open = open;
      place.querySelector(".rows").scrollLeft = left;
    }
  }
}

async function refresh() {
  const search = element("search").value;
  try {
    const parts = await (await ask(`live?${new URLSearchParams({ search })}`)).json();
    if (search === element("search").value) show(parts);
    element("problem").textContent = "";
    document.title = `${document.querySelector(".answers .bad") ? "⚠ " : ""}${element("name").textContent}: edgefl`;
  } catch (error) {
    element("problem").textContent = error.message;
  }
}

async function redraw() {
  if (!document.hidden) await ask("charts").then((response) => response.json()).then(show, () => {});
}

async function repeat(work, milliseconds) {
  await work();
  setTimeout(repeat, milliseconds, work, milliseconds);
}

let fading;
document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button") || !confirm(target.dataset.ask)) return;
  const path = `act/${target.name}?${new URLSearchParams({ subject: target.value })}`;
  element("done").textContent = await ask(path, "POST").then((response) => response.text(), (error) => error.message);
  clearTimeout(fading);
  fading = setTimeout(() => (element("done").textContent = ""), 15000);
  await refresh();
});
element("search").addEventListener("input", refresh);
addEventListener("hashchange", takeToken);

takeToken();
await repeat(refresh, 1000);
await repeat(redraw, 3000);
