// The gateway's routes, and the shape of what they return.

/**
 * @typedef {[bound: number | null, count: number][]} Histogram
 * @typedef {"local" | "redis" | "origin" | "stale" | "fallback" | "filter"} Source
 *
 * @typedef {object} Cache
 * @property {string} name
 * @property {string} mode
 * @property {Record<Source, number>} reads
 * @property {Record<string, number>} errors
 * @property {Histogram} miss_latency
 * @property {Histogram} query_latency
 * @property {number} origin_queries
 * @property {number} origin_keys
 * @property {number} absent_keys
 * @property {number} failed_keys
 * @property {number} foreign_values
 * @property {number} invalidations
 * @property {number} pending_invalidations
 * @property {number} local_entries
 * @property {number} local_bytes
 * @property {number} local_evictions
 * @property {boolean} flooded
 * @property {{answering: boolean} | null} filter
 * @property {{key: string, reads_per_second: number}[]} hot_keys
 * @property {{key: string, bytes: number}[]} big_keys
 *
 * @typedef {object} Origin
 * @property {string} name
 * @property {number} running
 * @property {number} max_queries
 * @property {number} queued
 * @property {number} refused
 * @property {Histogram} waits
 * @property {boolean} breaker_open
 *
 * @typedef {object} Stats
 * @property {string} version
 * @property {boolean} demo
 * @property {boolean} uses_redis
 * @property {Cache[]} caches
 * @property {Origin[]} origins
 * @property {{address: string, up: boolean, waits: Histogram}[]} redis
 * @property {{address: string, figures: Record<string, number>}[]} servers
 * @property {{name: string, pending: number, waiting: number}[]} counters
 * @property {{lag: number, stalled: string | null} | null} feed
 */

const TOKEN = "seawall-token";
const PATIENCE_MS = 15_000;

/** The gateway wants a token, or another one. */
export class TokenError extends Error {}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string} token */
export function keepToken(token) {
  // A header is bytes, and the gateway compares the token's UTF-8.
  sessionStorage.setItem(TOKEN, String.fromCharCode(...new TextEncoder().encode(token)));
}

/**
 * Throws the gateway's own words if it refuses.
 * @param {string} method
 * @param {string} path Relative, so that a proxy can serve the gateway under a prefix.
 * @param {object} [body]
 */
export async function send(method, path, body) {
  const response = await fetch(path, {
    method,
    headers: hasToken() ? { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
    ...(body && { body: JSON.stringify(body) }),
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `HTTP ${response.status}` }));
  throw response.status === 401 ? new TokenError(detail) : new Error(detail);
}

/** @param {string} path */
export const get = async (path) => (await send("GET", path)).json();
