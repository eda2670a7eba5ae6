// Reads the gateway's counters each second and shows them, asking for the token if there is one.

import { TokenError, get, hasToken, keepToken } from "./api.js";
import { record, showCharts } from "./charts.js";
import { showDemo } from "./demo.js";
import { find, write } from "./dom.js";
import { offerCaches } from "./lookup.js";
import { showNotices } from "./notices.js";
import { between } from "./rates.js";
import { showTables } from "./tables.js";

/** @import { Stats } from "./api.js" */

const EVERY_MS = 1000;
const [main, signIn, token] = [find("main"), find("sign-in"), find("token", HTMLInputElement)];

/** @type {(level: string, text: string) => void} */
function showLink(level, text) {
  find("link").className = level;
  write(find("link"), text);
  main.classList.toggle("old", level !== "calm");
}

/** Ends when a token has been typed. */
async function askForToken() {
  showLink("", "Locked");
  [main.hidden, signIn.hidden, find("wrong-token").hidden] = [true, false, !hasToken()];
  token.focus();
  await new Promise((typed) => signIn.addEventListener("submit", typed, { once: true }));
  keepToken(token.value);
  token.value = "";
}

/** @type {(before: Stats, stats: Stats, seconds: number) => void} */
function show(before, stats, seconds) {
  const moment = between(before, stats, seconds);
  [main.hidden, signIn.hidden] = [false, true];
  showLink("calm", "Live");
  write(find("about"), `${stats.version} at ${location.host}`);
  // A first reading has nothing to be compared with, and its rates of zero are not true.
  if (before !== stats) {
    record(moment.total);
    showNotices(moment);
    showCharts(moment);
  }
  showTables(moment);
  offerCaches(stats.caches.map((cache) => cache.name));
}

/** @param {{stats: Stats, time: number}} [last] */
async function poll(last) {
  try {
    /** @type {Stats} */
    const stats = await get("stats");
    const time = performance.now() / 1000;
    // During a reload a cache and its replacement share a name.
    stats.caches = [...new Map(stats.caches.map((cache) => [cache.name, cache])).values()];
    show(last?.stats ?? stats, stats, last ? time - last.time : NaN);
    await showDemo(stats.demo);
    setTimeout(poll, EVERY_MS, { stats, time });
  } catch (error) {
    record(null);
    if (error instanceof TokenError) return askForToken().then(() => void poll());
    showLink("danger", `No answer from the gateway: ${/** @type {Error} */ (error).message}`);
    setTimeout(poll, EVERY_MS);
  }
}

signIn.addEventListener("submit", (event) => event.preventDefault());
void poll();
