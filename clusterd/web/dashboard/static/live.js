// Keeps the page current: the feed says when to fetch it again.
const SILENCE = 15000; // the server speaks every six seconds
const OLDEST = 10000; // ages and durations on the page move on without any change
const FEED = "/api/v1/feed?journal=false";
const FOCUSABLE = "a, button";

const main = document.querySelector("main");
const pulse = document.getElementById("pulse");
const banner = document.getElementById("stale");
let feed, watchdog, timer, fetching, connected, trouble, refusal;
let shown = main.dataset.revision;
let latest = shown;
let refreshed = Date.now();
let rest = 0;

function report() {
  const why = connected ? trouble : refusal || "The server cannot be reached.";
  const advice = refusal && !connected ? "Reload it to sign in again." : "Trying again…";
  const at = new Date(refreshed).toISOString().slice(0, 19).replace("T", " ");
  const text = why ? `${why} This page is from ${at} UTC. ${advice}` : "";
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !why;
  pulse.className = `state ${why ? "warn" : "good"}`;
  pulse.textContent = why ? "Stale" : "Live";
}

function identity(element) {
  return element.getAttribute("href") ?? element.dataset.title;
}

function replace(region, fresh) {
  if (region.innerHTML === fresh.innerHTML) return;
  const focused = region.contains(document.activeElement) && identity(document.activeElement);
  const same = () => [...region.querySelectorAll(FOCUSABLE)].filter((e) => identity(e) === focused);
  const place = same().indexOf(document.activeElement);
  region.replaceChildren(...fresh.childNodes);
  (same()[place] ?? same()[0])?.focus({ preventScroll: true });
}

async function refresh(headers = {}) {
  const began = Date.now();
  fetching = true;
  try {
    const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(SILENCE) });
    if (!response.ok) throw new Error(`The server says: ${(await response.json()).error.message}.`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const region of document.querySelectorAll("[data-live]")) {
      replace(region, page.getElementById(region.id));
    }
    document.title = page.title;
    shown = page.querySelector("main").dataset.revision;
    refreshed = Date.now();
    trouble = "";
  } catch (error) {
    trouble = error.name === "Error" ? error.message : "The server does not answer.";
  }
  fetching = false;
  // A server that is slow is asked less often.
  rest = Date.now() + Math.max(trouble ? 3000 : 500, Math.min(4 * (Date.now() - began), OLDEST));
  report();
  consider();
}

function consider() {
  clearTimeout(timer);
  const age = Date.now() - refreshed;
  // Text that is selected is about to be copied, so it is left alone for a while.
  const selecting = !getSelection().isCollapsed && age < OLDEST;
  const behind = Number(latest) > Number(shown);
  if (fetching || !feed || !connected || selecting || !(behind || trouble || age > OLDEST)) return;
  timer = setTimeout(() => refresh({ "X-Refresh": "1" }), Math.max(0, rest - Date.now()));
}

// A feed does not say why it failed, so this asks once more.
async function whyRefused() {
  const options = { redirect: "manual", signal: AbortSignal.timeout(SILENCE) };
  const response = await fetch(`${FEED}&follow=false`, options);
  if (![0, 401, 403].includes(response.status)) return ""; // 0 is a proxy's redirect
  const answer = await response.json().catch(() => null);
  return answer?.error ? `The server says: ${answer.error.message}.` : "You are signed out.";
}

function lost() {
  connected = false;
  report();
}

function reconnectAfter(delay) {
  clearTimeout(watchdog);
  watchdog = setTimeout(() => {
    lost();
    connect();
  }, delay);
}

function disconnect() {
  clearTimeout(watchdog);
  feed?.close();
  feed = null;
}

// A browser allows few connections to one server, so a hidden tab gives up its own.
function connect() {
  disconnect();
  if (document.hidden) return;
  feed = new EventSource(FEED);
  reconnectAfter(SILENCE);
  feed.addEventListener("state", (event) => {
    latest = JSON.parse(event.data).revision;
    connected = true;
    reconnectAfter(SILENCE);
    report();
    consider();
  });
  feed.addEventListener("error", async ({ target }) => {
    target.close();
    refusal = await whyRefused().catch(() => "");
    if (target !== feed) return;
    if (refusal) lost();
    reconnectAfter(refusal ? SILENCE : 900);
  });
}

export function follow() {
  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", disconnect);
  addEventListener("pageshow", (event) => event.persisted && connect());
  connect();
  return refresh;
}
