// Which figures are shown large, and which are charted.

import { Chart } from "./chart.js";
import { find, make } from "./dom.js";
import { bytes, count, percent, seconds, short } from "./format.js";

/** @import { Stats } from "./api.js" */
/** @import { Plan, Point } from "./chart.js" */
/** @import { Moment } from "./rates.js" */

const KEPT_SECONDS = 300;
const COUNTS = { format: count, axis: short, least: 10 };
const SHARES = { format: percent, least: 1 };
const TIMES = { format: seconds, least: 0.001 };
const SIZES = { format: bytes, least: 1000 };

/** @type {(stats: Stats) => boolean} */
const withRedis = (stats) => stats.uses_redis;

/** @type {(Plan & {when?: (stats: Stats) => boolean})[]} */
const PLANS = [
  { title: "Reads beside database queries", note: "a second, by where the answer came from", ...COUNTS, series: [
    { name: "memory", colour: "teal", stacked: true, value: (t) => t.local },
    { name: "Redis", colour: "green", stacked: true, optional: true, value: (t) => t.redis },
    { name: "key filter", colour: "grey", stacked: true, optional: true, value: (t) => t.filter },
    { name: "a load", colour: "blue", stacked: true, value: (t) => t.origin },
    { name: "stale", colour: "yellow", stacked: true, optional: true, value: (t) => t.stale },
    { name: "fallback", colour: "purple", stacked: true, optional: true, value: (t) => t.fallback },
    { name: "error", colour: "red", stacked: true, optional: true, value: (t) => t.errors },
    { name: "database queries", colour: "orange", value: (t) => t.queries },
  ] },
  { title: "Database", note: "a second", ...COUNTS, series: [
    { name: "keys asked for", colour: "blue", value: (t) => t.keys },
    { name: "no row", colour: "purple", optional: true, value: (t) => t.absent },
    { name: "queries", colour: "orange", value: (t) => t.queries },
  ] },
  { title: "Hit ratio", note: "fresh, and with no load", ...SHARES, series: [
    { name: "all caches", colour: "teal", value: (t) => t.hitRatio },
  ] },
  { title: "Latency", note: "99th percentile", ...TIMES, series: [
    { name: "miss", colour: "teal", value: (t) => t.missTime },
    { name: "Redis", colour: "green", optional: true, value: (t) => t.redisTime },
    { name: "queue", colour: "purple", value: (t) => t.queueTime },
    { name: "query", colour: "orange", value: (t) => t.queryTime },
  ] },
  { title: "Budget", note: "what waits for the database", ...COUNTS, series: [
    { name: "keys queued", colour: "purple", value: (t) => t.queued },
    { name: "refused/s", colour: "red", value: (t) => t.refused },
    { name: "running", colour: "orange", value: (t) => t.running },
  ] },
  { title: "Batch size", note: "mean", ...COUNTS, series: [
    { name: "keys a query", colour: "blue", value: (t) => t.keys / t.queries },
  ] },
  { title: "Memory", note: "in this gateway", ...SIZES, series: [
    { name: "cached", colour: "teal", value: (t) => t.bytes },
  ] },
  { title: "Removals", note: "from memory", ...COUNTS, series: [
    { name: "invalidated/s", colour: "teal", value: (t) => t.invalidations },
    { name: "evicted/s", colour: "purple", value: (t) => t.evictions },
    { name: "queued", colour: "red", value: (t) => t.pending },
  ] },
  { title: "Redis traffic", note: "a second, from all clients", when: withRedis, ...COUNTS, series: [
    { name: "commands", colour: "green", value: (t) => t.servers.commands },
    { name: "expired", colour: "yellow", value: (t) => t.servers.expired },
    { name: "evicted", colour: "red", value: (t) => t.servers.evicted },
  ] },
  { title: "Redis hit rate", note: "of all clients", when: withRedis, ...SHARES, series: [
    { name: "keys found", colour: "green", value: (t) => t.servers.hitRate },
  ] },
  { title: "Redis memory", note: "all primaries", when: withRedis, ...SIZES, series: [
    { name: "used", colour: "green", value: (t) => t.servers.memory },
    { name: "limit", colour: "red", optional: true, value: (t) => t.servers.maxMemory },
  ] },
  { title: "Change feed", note: "behind the database", when: (stats) => Boolean(stats.feed), ...TIMES, series: [
    { name: "lag", colour: "purple", value: (t) => t.feedLag },
  ] },
  { title: "Counters", note: "not yet in the database", when: (stats) => stats.counters.length > 0, ...COUNTS, series: [
    { name: "increments", colour: "purple", value: (t) => t.increments },
  ] },
];

/** @type {Point[]} */
const points = [];
const charts = PLANS.map((plan) => ({ chart: new Chart(plan, points), when: plan.when }));
find("charts").append(...charts.map(({ chart }) => chart.element));

/** @param {Point["total"]} total Null while the gateway is not answering. */
export function record(total) {
  const time = performance.now() / 1000;
  points.push({ time, total });
  while (points[0].time < time - KEPT_SECONDS) points.shift();
}

/** @param {Moment} moment */
export function showCharts({ total, stats }) {
  const figures = [
    ["Reads a second", count(total.reads)],
    ["Queries a second", count(total.queries)],
    ["Reads per query", count(total.reads / total.queries)],
    ["Hit ratio", percent(total.hitRatio)],
    ["A miss, p99", seconds(total.missTime)],
    ["Errors a second", count(total.errors)],
  ];
  find("figures").replaceChildren(
    ...figures.map(([name, figure]) => make("div", "card", make("span", "quiet", name), make("b", "", figure))),
  );
  for (const { chart, when } of charts) chart.element.hidden = when?.(stats) === false;
  for (const { chart } of charts) chart.draw();
}
