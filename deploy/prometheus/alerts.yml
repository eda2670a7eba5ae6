# Alerts for seawall and its Redis. A fleet is one `job`; name this file under `rule_files`.
groups:
  - name: seawall
    rules:
      - record: cache:seawall_reads:rate5m
        expr: |
          sum by (job, cache) (rate(seawall_reads_total[5m]))
          + sum by (job, cache) (rate(seawall_errors_total[5m]))
      # A hit is a fresh answer that needed no load.
      - record: cache:seawall_hit_ratio:rate5m
        expr: |
          sum by (job, cache) (rate(seawall_reads_total{source=~"local|redis|filter"}[5m]))
          / cache:seawall_reads:rate5m

      - alert: SeawallHitRatioLow
        expr: |
          cache:seawall_hit_ratio:rate5m < 0.9
          and cache:seawall_reads:rate5m > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Under 90 % of the reads of {{ $labels.cache }} are hits.
          action: >-
            If seawall_local_evictions_total or Redis's evictions rise, add memory. If most loads
            find no row, set a filter. Otherwise raise the TTL, or find what invalidates so often.

      - alert: SeawallHitRatioFalling
        expr: |
          cache:seawall_hit_ratio:rate5m offset 10m - cache:seawall_hit_ratio:rate5m > 0.1
          and cache:seawall_reads:rate5m > 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The hit ratio of {{ $labels.cache }} fell by over 10 points in 10 minutes.
          action: >-
            The dashboard names the cause. After a clear, a failover or a deploy, run seawall
            warm. In a flood of absent keys, set a filter and find the client.

      - alert: SeawallRefusingLoads
        expr: sum by (job, origin) (rate(seawall_origin_refused_keys_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Loads from {{ $labels.origin }} are being refused.
          action: >-
            If queries have slowed, fix the database first. If it has room, raise max_queries or
            rate. A fallback spares readers the errors.

      - alert: SeawallOriginFailing
        expr: max by (job, origin) (seawall_origin_breaker_open) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Queries to {{ $labels.origin }} keep failing, and its breaker is open.
          action: >-
            Read the log for the database's error. Do not clear the caches or restart: their stale
            copies are what is answering.

      - alert: SeawallReadsFailing
        expr: |
          sum by (job, cache) (rate(seawall_errors_total{kind!="invalid"}[2m]))
          > 0.01 * cache:seawall_reads:rate5m
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Over 1 % of the reads of {{ $labels.cache }} fail.
          action: >-
            See the kind in seawall_errors_total: overloaded is the budget or the degrade switch,
            origin is a failing query, and timeout is a slow one.

      - alert: SeawallServingStale
        expr: |
          sum by (job, cache) (rate(seawall_reads_total{source=~"stale|fallback"}[2m]))
          > 0.01 * cache:seawall_reads:rate5m
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1 % of the reads of {{ $labels.cache }} get a stale copy or the fallback.
          action: >-
            Restore the database before stale_if_error runs out, and check the degrade switch.
            Under stale_while_refresh this may be by design.

      - alert: SeawallInvalidationsQueued
        expr: sum by (job, cache) (seawall_pending_invalidations) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis has not confirmed invalidations of {{ $labels.cache }}.
          action: >-
            Other processes may serve old rows. Restore Redis, and do not restart these processes
            until the queue is empty: it is in their memory.

      - alert: SeawallFeedLagging
        expr: max by (job) (seawall_feed_lag_seconds) > 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The change feed is over 10 seconds behind.
          action: >-
            Changed rows are served old until it catches up. /healthz/feed gives the reason. Look
            for a bulk write or a lost connection, and on PostgreSQL watch the disk that the slot
            holds.

      - alert: SeawallCountersNotFlushing
        expr: |
          max by (job, counter) (seawall_counter_pending) > 0
          unless sum by (job, counter) (rate(seawall_counter_flushes_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Increments of {{ $labels.counter }} wait in Redis, and none reach the database.
          action: >-
            Read the log for the database's error. Until it is fixed they exist only in Redis, so
            do not flush or replace it.

      - alert: SeawallRedisAway
        expr: min by (job, node) (seawall_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis at {{ $labels.node }} is out of reach.
          action: >-
            Its keys are read from the database, within the budget. Restore the node or the link
            to it; seawall reconnects by itself.

  # Every process reports the same nodes, so their figures are never added up.
  - name: seawall-redis
    rules:
      - record: node:seawall_redis_memory_bytes:max
        expr: max by (job, node) (seawall_redis_memory_bytes)
      - record: node:seawall_redis_max_memory_bytes:max
        expr: max by (job, node) (seawall_redis_max_memory_bytes)

      - alert: RedisMemoryHigh
        expr: node:seawall_redis_memory_bytes:max > 0.9 * (node:seawall_redis_max_memory_bytes:max > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis at {{ $labels.node }} uses over 90 % of maxmemory.
          action: >-
            Raise maxmemory, add a shard, or shorten ttl and stale_if_error. seawall doctor finds
            big keys and keys with no TTL.

      - alert: RedisMemoryGrowing
        expr: |
          node:seawall_redis_memory_bytes:max > 1.5 * node:seawall_redis_memory_bytes:max offset 1h
          and node:seawall_redis_memory_bytes:max > 100e6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Redis at {{ $labels.node }} grew by over half in an hour.
          action: >-
            If no cache is warming, run seawall doctor to find big keys and keys with no TTL, and
            make sure that maxmemory is set.

      - alert: RedisEvicting
        expr: max by (job, node) (rate(seawall_redis_evicted_keys_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis at {{ $labels.node }} is evicting keys.
          action: >-
            Each evicted record costs a load. Raise maxmemory, or shorten ttl and stale_if_error.

      - alert: RedisSlowCommands
        expr: max by (job, node) (increase(seawall_redis_slow_commands_total[5m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis at {{ $labels.node }} logged over 10 slow commands in 5 minutes.
          action: >-
            SLOWLOG GET names them and their clients. Replace KEYS with SCAN and DEL with UNLINK,
            and split big keys.

      - alert: RedisConnectionsHigh
        expr: max by (job, node) (seawall_redis_connections / seawall_redis_max_connections) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis at {{ $labels.node }} has over 80 % of the connections that it allows.
          action: >-
            CLIENT LIST shows who holds them. Fix the leak or shrink the pools, or raise
            maxclients.

      - alert: RedisClientsBlocked
        expr: max by (job, node) (seawall_redis_blocked_clients) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis at {{ $labels.node }} has over 10 blocked clients.
          action: >-
            CLIENT LIST marks them with the flag b. Move queues that wait in BLPOP or XREAD to a
            Redis of their own, or raise this threshold if they belong here.
