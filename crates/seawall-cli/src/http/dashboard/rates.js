// Turns two readings of the gateway's counters into what happened each second between them.

/** @import { Cache, Histogram, Source, Stats } from "./api.js" */
/** @typedef {ReturnType<typeof between>} Moment */
/** @typedef {ReturnType<typeof traffic>} Traffic */

/** @type {<T>(items: T[], figure: (item: T) => number) => number} */
export const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);

/**
 * Things as they are and as they were. One that is new has no past, and so no rates yet.
 * @template T
 */
class Change {
  /**
   * @param {T[]} now
   * @param {T[]} before
   * @param {keyof T} name
   * @param {number} seconds
   */
  constructor(now, before, name, seconds) {
    const past = new Map(before.map((item) => [item[name], item]));
    this.now = now;
    this.pairs = now.map((item) => [item, past.get(item[name]) ?? item]);
    this.seconds = seconds;
  }

  /**
   * A counter that fell has started again, after a restart or a reload.
   * @param {(item: T) => number} counter
   */
  rate(counter) {
    const growth = sum(this.pairs, ([now, before]) => Math.max(counter(now) - counter(before), 0));
    return growth / this.seconds;
  }

  /**
   * The 99th percentile of the new durations, taking those in a bucket to be spread evenly.
   * @param {(item: T) => Histogram} histogram
   */
  p99(histogram) {
    const bounds = this.now.slice(0, 1).flatMap((item) => histogram(item).map(([bound]) => bound));
    const counts = bounds.map((_, bucket) => this.rate((item) => histogram(item)[bucket][1]));
    let rank = 0.99 * sum(counts, (count) => count);
    for (const [bucket, count] of counts.entries()) {
      const low = bounds[bucket - 1] ?? 0;
      if (count > 0 && rank <= count) return low + ((bounds[bucket] ?? low) - low) * (rank / count);
      rank -= count;
    }
    return NaN;
  }
}

/** @param {Change<Cache>} caches */
function traffic(caches) {
  /** @type {(counts: Record<string, number>) => number} */
  const all = (counts) => sum(Object.values(counts), (count) => count);
  /** @type {(source: Source) => number} */
  const from = (source) => caches.rate((cache) => cache.reads[source]);
  const errors = caches.rate((cache) => all(cache.errors));
  const reads = caches.rate((cache) => all(cache.reads)) + errors;
  // Readers who miss just behind a load find its row in memory, and are counted as "local".
  const missed = caches.rate((cache) => sum(cache.miss_latency, ([, count]) => count));
  const notLoaded = errors + from("redis") + from("filter") + from("stale") + from("fallback");
  return {
    reads,
    waiting: missed - notLoaded,
    errors,
    local: from("local"),
    redis: from("redis"),
    origin: from("origin"),
    stale: from("stale"),
    fallback: from("fallback"),
    filter: from("filter"),
    hitRatio: (from("local") + from("redis") + from("filter")) / reads,
    queries: caches.rate((cache) => cache.origin_queries),
    keys: caches.rate((cache) => cache.origin_keys),
    absent: caches.rate((cache) => cache.absent_keys),
    failed: caches.rate((cache) => cache.failed_keys),
    foreign: caches.rate((cache) => cache.foreign_values),
    invalidations: caches.rate((cache) => cache.invalidations),
    evictions: caches.rate((cache) => cache.local_evictions),
    pending: sum(caches.now, (cache) => cache.pending_invalidations),
    bytes: sum(caches.now, (cache) => cache.local_bytes),
    missTime: caches.p99((cache) => cache.miss_latency),
    queryTime: caches.p99((cache) => cache.query_latency),
  };
}

/** @param {Change<Stats["servers"][0]>} servers */
function load(servers) {
  /** @type {(figure: number) => number} */
  const ifKnown = (figure) => (servers.now.length > 0 ? figure : NaN);
  /** @type {(name: string) => number} */
  const rate = (name) => ifKnown(servers.rate((server) => server.figures[name]));
  /** @type {(name: string) => number} */
  const level = (name) => ifKnown(sum(servers.now, (server) => server.figures[name]));
  return {
    hitRate: rate("keyspace_hits") / (rate("keyspace_hits") + rate("keyspace_misses")),
    commands: rate("total_commands_processed"),
    expired: rate("expired_keys"),
    evicted: rate("evicted_keys"),
    slow: level("slow_commands"),
    memory: level("used_memory"),
    maxMemory: level("maxmemory"),
    connections: level("connected_clients"),
    blocked: level("blocked_clients"),
  };
}

/**
 * @param {Stats} before
 * @param {Stats} now
 * @param {number} seconds
 */
export function between(before, now, seconds) {
  /** @type {(caches: Cache[]) => Traffic} */
  const trafficOf = (caches) => traffic(new Change(caches, before.caches, "name", seconds));
  /** @type {(servers: Stats["servers"]) => ReturnType<typeof load>} */
  const loadOf = (servers) => load(new Change(servers, before.servers, "address", seconds));
  const origins = new Change(now.origins, before.origins, "name", seconds);
  return {
    caches: now.caches.map((cache) => ({ cache, ...trafficOf([cache]) })),
    nodes: now.redis.map(({ address, up }) => ({
      address,
      up,
      ...loadOf(now.servers.filter((server) => server.address === address)),
    })),
    // What the charts keep: a few numbers, however many caches and keys there are.
    total: {
      ...trafficOf(now.caches),
      servers: loadOf(now.servers),
      queued: sum(now.origins, (origin) => origin.queued),
      running: sum(now.origins, (origin) => origin.running),
      refused: origins.rate((origin) => origin.refused),
      queueTime: origins.p99((origin) => origin.waits),
      redisTime: new Change(now.redis, before.redis, "address", seconds).p99((node) => node.waits),
      feedLag: now.feed?.lag ?? NaN,
      increments: sum(now.counters, (counter) => counter.pending + counter.waiting),
    },
    stats: now,
  };
}
