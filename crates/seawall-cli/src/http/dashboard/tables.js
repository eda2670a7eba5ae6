// The tables: caches with their degrade switches, Redis's primaries, and hot and big keys.

import { send } from "./api.js";
import { find, make, report, write } from "./dom.js";
import { bytes, count, percent, seconds } from "./format.js";
import { lookUp } from "./lookup.js";
import { MODES } from "./notices.js";

/** @import { Format } from "./format.js" */
/** @import { Moment } from "./rates.js" */

const KEYS_SHOWN = 8;

/**
 * Cells are reused, so that a control in one keeps its focus from one second to the next.
 * @template Row
 * @param {string} id
 * @param {Row[]} rows
 * @param {Record<string, (row: Row, cell: HTMLElement) => string | void>} columns Each returns its
 * text, or fills the cell itself.
 */
function fill(id, rows, columns) {
  const table = find(id, HTMLTableElement);
  if (!table.tHead) {
    const headings = Object.keys(columns).map((heading) => make("th", "", heading));
    table.append(make("thead", "", make("tr", "", ...headings)), make("tbody", ""));
  }
  const body = table.tBodies[0];
  while (body.rows.length > rows.length) body.deleteRow(-1);
  for (const [place, row] of rows.entries()) {
    const line = body.rows[place] ?? body.insertRow();
    for (const [column, show] of Object.values(columns).entries()) {
      const cell = line.cells[column] ?? line.insertCell();
      const text = show(row, cell);
      if (typeof text === "string") write(cell, text);
    }
  }
}

/** @type {(row: Moment["caches"][0], cell: HTMLElement) => void} */
function modeSwitch({ cache: { name, mode } }, cell) {
  const options = () => Object.keys(MODES).map((each) => new Option(each));
  const select = cell.querySelector("select") ?? cell.appendChild(make("select", "", ...options()));
  select.ariaLabel = `Mode of ${name}`;
  select.className = mode === "normal" ? "" : "warning";
  if (select.value !== mode) select.value = mode;
  select.onchange = () => {
    const chosen = select.value;
    if (!confirm(`Set ${name} to ${chosen} on every gateway?\n\n${MODES[chosen]}`)) {
      select.value = mode;
      return;
    }
    void report(find("switched"), async () => {
      const { status } = await send("PUT", `admin/${name}/mode`, { mode: chosen });
      return `${name} is set to ${chosen}${status === 202 ? " here, and elsewhere once Redis is back" : ""}.`;
    });
  };
}

/**
 * @param {string} id
 * @param {{cache: string, key: string, size: number}[]} keys
 * @param {string} heading
 * @param {Format} format
 */
function ranking(id, keys, heading, format) {
  const top = keys.toSorted((a, b) => b.size - a.size).slice(0, KEYS_SHOWN);
  fill(id, top, {
    Key({ cache, key, size }, cell) {
      const button = cell.querySelector("button") ?? cell.appendChild(make("button", "key"));
      button.title = `${cache}:${key}`;
      write(button, button.title);
      button.style.setProperty("--share", `${(100 * size) / top[0].size}%`);
      button.onclick = () => lookUp(cache, key);
    },
    [heading]: ({ size }) => format(size),
  });
}

/** @param {Moment} moment */
export function showTables({ caches, nodes, stats }) {
  fill("caches", caches, {
    Cache: (row) => row.cache.name,
    Mode: modeSwitch,
    "Reads/s": (row) => count(row.reads),
    "Hit ratio": (row) => percent(row.hitRatio),
    "Queries/s": (row) => count(row.queries),
    "Errors/s": (row) => count(row.errors),
    "Miss, p99": (row) => seconds(row.missTime),
    Entries: (row) => count(row.cache.local_entries),
    Memory: (row) => bytes(row.bytes),
    "Evicted/s": (row) => count(row.evictions),
  });
  find("redis-card").hidden = nodes.length === 0;
  fill("redis", nodes, {
    Primary: (node) => node.address,
    State: (node) => (node.up ? "up" : "away"),
    "Hit rate": (node) => percent(node.hitRate),
    "Commands/s": (node) => count(node.commands),
    Memory: (node) => bytes(node.memory) + (node.maxMemory ? ` of ${bytes(node.maxMemory)}` : ""),
    Connections: (node) => count(node.connections),
    Blocked: (node) => count(node.blocked),
    "Slow so far": (node) => count(node.slow),
    "Expired/s": (node) => count(node.expired),
    "Evicted/s": (node) => count(node.evicted),
  });
  const hot = stats.caches.flatMap(({ name, hot_keys }) =>
    hot_keys.map((each) => ({ cache: name, key: each.key, size: each.reads_per_second })),
  );
  ranking("hot", hot, "Reads/s", count);
  const big = stats.caches.flatMap(({ name, big_keys }) =>
    big_keys.map((each) => ({ cache: name, key: each.key, size: each.bytes })),
  );
  ranking("big", big, "Size", bytes);
}
