// Names what is happening, and says what seawall is doing about it.

import { find, make } from "./dom.js";
import { count, counted, percent, seconds } from "./format.js";
import { sum } from "./rates.js";

/** @import { Moment, Traffic } from "./rates.js" */
/** @typedef {{level: string, name: string, evidence: string, response: string}} Notice */

/** Long enough to read a notice whose cause lasted one second. */
const LINGER_MS = 3000;
/** Fewer reads or keys a second than this are no incident, whatever their share. */
const MANY = 100;

/** @type {(level: string) => (name: string, evidence: string, response: string) => Notice} */
const at = (level) => (name, evidence, response) => ({ level, name, evidence, response });
const [calm, warning, danger] = [at("calm"), at("warning"), at("danger")];

/** @type {Record<string, string>} */
export const MODES = {
  normal: "Reads go to memory, then Redis, then the database.",
  "cache-only": "The database is never asked: a miss gets a stale copy, the fallback or an error.",
  "fallback-only": "Every read gets the fallback, or an error if there is none.",
  bypass: "Every read goes to the database, within the budget, and nothing is stored.",
};

/** @param {Traffic} traffic */
function standIns({ stale, fallback, errors }) {
  const given = [
    counted(stale, "stale copy", "stale copies"),
    counted(fallback, "fallback"),
    counted(errors, "error"),
  ].filter((text) => !text.startsWith("0 "));
  return given.length > 0 ? `Misses get ${new Intl.ListFormat("en-GB").format(given)} a second.` : "";
}

/** @param {number} rate */
const queriesOf = (rate) => counted(rate, "query", "queries");

/**
 * @param {Moment} moment
 * @returns {Generator<Notice>}
 */
function* ofDatabase({ total, stats }) {
  if (stats.origins.some((origin) => origin.breaker_open)) {
    yield danger(
      "Database failing",
      `the breaker is open${total.reads > 0 ? `, and ${percent(total.hitRatio)} of reads are still answered fresh` : ""}`,
      `seawall sends it only a probe now and then. ${standIns(total)}`,
    );
  } else if (total.failed > 0) {
    yield danger(
      "Database failing",
      `it fails to load ${counted(Math.ceil(total.failed), "key")} a second`,
      `seawall waits before it tries each again. ${standIns(total)}`,
    );
  } else if (total.refused > 0) {
    yield danger(
      "Over budget",
      `it refuses ${counted(Math.ceil(total.refused), "load")} a second`,
      `seawall holds the database to ${queriesOf(sum(stats.origins, (origin) => origin.max_queries))} at once. ${standIns(total)}`,
    );
  }
}

/**
 * @param {Moment} moment
 * @returns {Generator<Notice>}
 */
function* ofRedis({ total, nodes, stats }) {
  const away = nodes.filter((node) => !node.up).map((node) => node.address);
  if (away.length > 0 || (stats.uses_redis && nodes.length === 0)) {
    yield danger(
      "Redis is away",
      away.join(", ") || "it has not been reached yet",
      "seawall answers from memory and the database, within the budget, and keeps trying.",
    );
  }
  if (total.pending > 0) {
    yield warning(
      "Invalidations queued",
      `Redis has yet to confirm ${count(total.pending)}`,
      "seawall retries them, and reads those keys from the database. Other gateways may serve the old rows.",
    );
  }
  if (total.servers.evicted > 0) {
    yield warning(
      "Redis is full",
      `it evicts ${counted(Math.ceil(total.servers.evicted), "key")} a second`,
      "seawall loads them again when they are read. Raise maxmemory, or shorten the TTLs.",
    );
  }
  if (stats.feed?.stalled) {
    yield danger(
      "Change feed stalled",
      `it is ${seconds(stats.feed.lag)} behind (${stats.feed.stalled})`,
      "seawall keeps trying. Until it catches up, rows changed behind its back may be served old.",
    );
  }
}

/**
 * @param {Moment["caches"][0]} traffic
 * @returns {Generator<Notice>}
 */
function* ofCache({ cache, reads, waiting, filter, queries, keys, absent, failed, foreign }) {
  const batching = `seawall gathers ${count(keys)} keys a second into ${queriesOf(queries)}`;
  const found = keys - absent - failed;
  if (cache.mode !== "normal") {
    yield warning(`Switch on ${cache.name}`, `it is set to ${cache.mode}`, MODES[cache.mode]);
  }
  if (filter >= MANY) {
    yield warning(
      `Penetration of ${cache.name}`,
      `${count(filter)} reads a second are for rows that do not exist`,
      "seawall's key filter answers them with no query.",
    );
  } else if (absent >= MANY && absent >= keys / 2) {
    const lane = cache.filter
      ? "lets keys that are known to exist go first"
      : "remembers which are absent. With a key filter, real keys would go first";
    yield warning(
      `Penetration of ${cache.name}`,
      `${percent(absent / keys)} of loads find no row`,
      `${batching}, and ${lane}.`,
    );
  }
  if (waiting >= MANY && waiting >= 3 * keys) {
    yield warning(
      `Stampede on ${cache.name}`,
      `${count(waiting)} reads a second miss, most of them on the same keys`,
      `seawall loads each key once, and the other readers share the answer. That takes ${queriesOf(queries)} a second.`,
    );
  }
  if (cache.mode === "normal" && failed === 0 && found >= MANY && found >= 0.15 * reads) {
    yield warning(
      `Mass expiry or cold start of ${cache.name}`,
      `${count(found)} rows a second have to be loaded`,
      `${batching}, within the budget.`,
    );
  }
  if (foreign > 0) {
    yield warning(
      `Key clash in ${cache.name}`,
      "another program has values under the same names in Redis",
      "seawall leaves them alone, and reads those keys from the database. Set a prefix.",
    );
  }
}

/** @type {Map<string, {notice: Notice, until: number}>} */
const recent = new Map();

/** @param {Moment} moment */
export function showNotices(moment) {
  const now = performance.now();
  const ofCaches = moment.caches.flatMap((cache) => Array.from(ofCache(cache)));
  for (const notice of [...ofDatabase(moment), ...ofRedis(moment), ...ofCaches]) {
    recent.set(notice.name, { notice, until: now + LINGER_MS });
  }
  for (const [name, { until }] of recent) if (until < now) recent.delete(name);

  const notices = Array.from(recent.values(), ({ notice }) => notice);
  const { reads, queries } = moment.total;
  if (notices.length === 0) {
    const cost = `the database runs ${queriesOf(queries)} a second for ${counted(reads, "read")}`;
    notices.push(calm("Calm", reads > 0 ? cost : "nobody is reading", "No sign of trouble."));
  }
  const cards = notices.map(({ level, name, evidence, response }) => {
    const headline = make("h2", "", make("b", "", `${name}: `), evidence);
    return make("div", `card ${level}`, headline, make("p", "", response));
  });
  find("notices").replaceChildren(...cards);
}
