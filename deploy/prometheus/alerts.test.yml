# Run with `promtool test rules alerts.test.yml`. Each alert is silent at first, and then fires for
# the bad series alone.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a low hit ratio, but not a high one or a trickle
    interval: 1m
    input_series:
      - {series: 'seawall_reads_total{cache="bad",source="local"}', values: 0+850x40}
      - {series: 'seawall_reads_total{cache="bad",source="origin"}', values: 0+150x40}
      - {series: 'seawall_errors_total{cache="bad",kind="overloaded"}', values: 0x40}
      - {series: 'seawall_reads_total{cache="good",source="local"}', values: 0+500x40}
      - {series: 'seawall_reads_total{cache="good",source="redis"}', values: 0+420x40}
      - {series: 'seawall_reads_total{cache="good",source="origin"}', values: 0+80x40}
      - {series: 'seawall_errors_total{cache="good",kind="overloaded"}', values: 0x40}
      - {series: 'seawall_reads_total{cache="idle",source="local"}', values: 0+1x40}
      - {series: 'seawall_reads_total{cache="idle",source="origin"}', values: 0+9x40}
      - {series: 'seawall_errors_total{cache="idle",kind="overloaded"}', values: 0x40}
    alert_rule_test:
      - {alertname: SeawallHitRatioLow, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="SeawallHitRatioLow", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{cache="bad"}', value: 1}]

  - name: a fall, but not a ratio that was always low
    interval: 1m
    input_series:
      - {series: 'seawall_reads_total{cache="bad",source="local"}', values: 0+990x20 20500+700x20}
      - {series: 'seawall_reads_total{cache="bad",source="origin"}', values: 0+10x20 500+300x20}
      - {series: 'seawall_errors_total{cache="bad",kind="overloaded"}', values: 0x40}
      - {series: 'seawall_reads_total{cache="good",source="local"}', values: 0+700x40}
      - {series: 'seawall_reads_total{cache="good",source="origin"}', values: 0+300x40}
      - {series: 'seawall_errors_total{cache="good",kind="overloaded"}', values: 0x40}
    alert_rule_test:
      - {alertname: SeawallHitRatioFalling, eval_time: 21m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="SeawallHitRatioFalling", alertstate="firing"})
        eval_time: 27m
        exp_samples: [{labels: '{cache="bad"}', value: 1}]

  - name: lasting refusals, but not one burst
    interval: 1m
    input_series:
      - {series: 'seawall_origin_refused_keys_total{origin="bad"}', values: 0+5x40}
      - {series: 'seawall_origin_refused_keys_total{origin="good"}', values: 0 0 0 500x40}
    alert_rule_test:
      - {alertname: SeawallRefusingLoads, eval_time: 2m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="SeawallRefusingLoads", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{origin="bad"}', value: 1}]

  - name: an open breaker
    interval: 1m
    input_series:
      - {series: 'seawall_origin_breaker_open{origin="bad"}', values: 1x40}
      - {series: 'seawall_origin_breaker_open{origin="good"}', values: 0x40}
    alert_rule_test:
      - {alertname: SeawallOriginFailing, eval_time: 0m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="SeawallOriginFailing", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{origin="bad"}', value: 1}]

  - name: errors over 1 %
    interval: 1m
    input_series:
      - {series: 'seawall_reads_total{cache="bad",source="local"}', values: 0+980x40}
      - {series: 'seawall_errors_total{cache="bad",kind="overloaded"}', values: 0+20x40}
      - {series: 'seawall_reads_total{cache="good",source="local"}', values: 0+995x40}
      - {series: 'seawall_errors_total{cache="good",kind="overloaded"}', values: 0+5x40}
    alert_rule_test:
      - {alertname: SeawallReadsFailing, eval_time: 2m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="SeawallReadsFailing", alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{cache="bad"}', value: 1}]

  - name: stale copies and fallbacks over 1 %
    interval: 1m
    input_series:
      - {series: 'seawall_reads_total{cache="bad",source="local"}', values: 0+984x40}
      - {series: 'seawall_reads_total{cache="bad",source="stale"}', values: 0+8x40}
      - {series: 'seawall_reads_total{cache="bad",source="fallback"}', values: 0+8x40}
      - {series: 'seawall_errors_total{cache="bad",kind="overloaded"}', values: 0x40}
      - {series: 'seawall_reads_total{cache="good",source="local"}', values: 0+995x40}
      - {series: 'seawall_reads_total{cache="good",source="stale"}', values: 0+5x40}
      - {series: 'seawall_errors_total{cache="good",kind="overloaded"}', values: 0x40}
    alert_rule_test:
      - {alertname: SeawallServingStale, eval_time: 4m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="SeawallServingStale", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{cache="bad"}', value: 1}]

  - name: a queue that stays, but not one that drains
    interval: 1m
    input_series:
      - {series: 'seawall_pending_invalidations{cache="bad"}', values: 3x40}
      - {series: 'seawall_pending_invalidations{cache="good"}', values: 0 3 0 3 0 3 0 3}
    alert_rule_test:
      - {alertname: SeawallInvalidationsQueued, eval_time: 0m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="SeawallInvalidationsQueued", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{cache="bad"}', value: 1}]

  - name: a lagging feed
    interval: 1m
    input_series:
      - {series: 'seawall_feed_lag_seconds{job="bad"}', values: 0+30x40}
      - {series: 'seawall_feed_lag_seconds{job="good"}', values: 0.4x40}
    alert_rule_test:
      - {alertname: SeawallFeedLagging, eval_time: 2m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="SeawallFeedLagging", alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{job="bad"}', value: 1}]

  - name: pending increments, unless they are being flushed
    interval: 1m
    input_series:
      - {series: 'seawall_counter_pending{counter="bad"}', values: 5+5x40}
      - {series: 'seawall_counter_pending{counter="good"}', values: 90x40}
      - {series: 'seawall_counter_flushes_total{counter="bad"}', values: 7x40}
      - {series: 'seawall_counter_flushes_total{counter="good"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: SeawallCountersNotFlushing, eval_time: 4m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="SeawallCountersNotFlushing", alertstate="firing"})
        eval_time: 7m
        exp_samples: [{labels: '{counter="bad"}', value: 1}]

  - name: a node that one process cannot reach
    interval: 1m
    input_series:
      - {series: 'seawall_redis_up{node="bad",instance="a"}', values: 0x40}
      - {series: 'seawall_redis_up{node="bad"}', values: 1x40}
      - {series: 'seawall_redis_up{node="good"}', values: 1x40}
    alert_rule_test:
      - {alertname: SeawallRedisAway, eval_time: 0m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="SeawallRedisAway", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{node="bad"}', value: 1}]

  - name: memory near its limit, but not where there is none
    interval: 1m
    input_series:
      - {series: 'seawall_redis_memory_bytes{node="bad"}', values: 95x40}
      - {series: 'seawall_redis_memory_bytes{node="good"}', values: 95x40}
      - {series: 'seawall_redis_max_memory_bytes{node="bad"}', values: 100x40}
      - {series: 'seawall_redis_max_memory_bytes{node="good"}', values: 0x40}
    alert_rule_test:
      - {alertname: RedisMemoryHigh, eval_time: 4m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="RedisMemoryHigh", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{node="bad"}', value: 1}]

  - name: growth, but not of a small Redis
    interval: 1m
    input_series:
      - {series: 'seawall_redis_memory_bytes{node="bad"}', values: 100000000+3000000x90}
      - {series: 'seawall_redis_memory_bytes{node="good"}', values: 1000000+30000x90}
    alert_rule_test:
      - {alertname: RedisMemoryGrowing, eval_time: 70m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="RedisMemoryGrowing", alertstate="firing"})
        eval_time: 80m
        exp_samples: [{labels: '{node="bad"}', value: 1}]

  - name: evictions, counted once however many report them
    interval: 1m
    input_series:
      - {series: 'seawall_redis_evicted_keys_total{node="bad"}', values: 0+600x40}
      - {series: 'seawall_redis_evicted_keys_total{node="good"}', values: 0+40x40}
      - {series: 'seawall_redis_evicted_keys_total{node="good",instance="b"}', values: 0+40x40}
    alert_rule_test:
      - {alertname: RedisEvicting, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="RedisEvicting", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{node="bad"}', value: 1}]

  - name: many slow commands
    interval: 1m
    input_series:
      - {series: 'seawall_redis_slow_commands_total{node="bad"}', values: 0+5x40}
      - {series: 'seawall_redis_slow_commands_total{node="good"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: RedisSlowCommands, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="RedisSlowCommands", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{node="bad"}', value: 1}]

  - name: connections near the limit
    interval: 1m
    input_series:
      - {series: 'seawall_redis_connections{node="bad"}', values: 90x40}
      - {series: 'seawall_redis_connections{node="good"}', values: 90x40}
      - {series: 'seawall_redis_max_connections{node="bad"}', values: 100x40}
      - {series: 'seawall_redis_max_connections{node="good"}', values: 10000x40}
    alert_rule_test:
      - {alertname: RedisConnectionsHigh, eval_time: 4m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="RedisConnectionsHigh", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{node="bad"}', value: 1}]

  - name: many blocked clients
    interval: 1m
    input_series:
      - {series: 'seawall_redis_blocked_clients{node="bad"}', values: 50x40}
      - {series: 'seawall_redis_blocked_clients{node="good"}', values: 2x40}
    alert_rule_test:
      - {alertname: RedisClientsBlocked, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="RedisClientsBlocked", alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{node="bad"}', value: 1}]
