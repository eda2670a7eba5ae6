// Looking at one key's record, reading it through, and invalidating it.

import { get, send } from "./api.js";
import { find, report } from "./dom.js";
import { seconds } from "./format.js";

/** @typedef {{source: string, age: number, fresh_for: number, value: string | null}} Cached */

const caches = find("lookup-cache", HTMLSelectElement);
const input = find("lookup-key", HTMLInputElement);
const [about, value, actions] = [find("record-about"), find("record"), find("record-actions")];

/** @param {string[]} names */
export function offerCaches(names) {
  if (names.join() === Array.from(caches.options, (option) => option.value).join()) return;
  caches.replaceChildren(...names.map((name) => new Option(name, name, false, name === caches.value)));
}

/**
 * The buttons act on the key that is shown, whatever has been typed since.
 * @param {string} cache
 * @param {string} key
 */
export function lookUp(cache, key) {
  [caches.value, input.value] = [cache, key];
  const [name, query] = [`${cache}:${key}`, `?key=${encodeURIComponent(key)}`];
  const look = async () => {
    /** @type {{record: Cached | null}} */
    const { record } = await get(`admin/${cache}/record${query}`);
    value.textContent = record?.value ?? "";
    value.hidden = !record?.value;
    actions.hidden = false;
    if (!record) return `${name} has no fresh copy in the cache.`;
    const place = record.source === "local" ? "this gateway's memory" : "Redis";
    const state = record.value === null ? `is marked in ${place} as having no row` : `is in ${place}`;
    return `${name} ${state}: ${seconds(record.age)} old, and fresh for ${seconds(record.fresh_for)} more.`;
  };
  const load = async () => {
    await send("GET", `v1/${cache}${query}`);
    return look();
  };
  const invalidate = async () => {
    const { status } = await send("DELETE", `v1/${cache}${query}`);
    value.hidden = true;
    return `${name} is invalidated${status === 202 ? " here, and elsewhere once Redis is back" : ""}.`;
  };
  find("load").onclick = () => report(about, load);
  find("invalidate").onclick = () => report(about, invalidate);
  value.hidden = actions.hidden = true;
  void report(about, look);
}

find("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  lookUp(caches.value, input.value);
});
