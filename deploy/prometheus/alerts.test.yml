# Run with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: replicas do not multiply the backlog, and delayed events are not part of it
    interval: 1m
    input_series:
      - { series: 'outbox_pending_events{job="shop", instance="a"}', values: 56000+100x30 }
      - { series: 'outbox_pending_events{job="shop", instance="b"}', values: 56000+100x30 }
      - { series: 'outbox_delayed_events{job="shop", instance="a"}', values: 50000+0x30 }
      - { series: 'outbox_delayed_events{job="shop", instance="b"}', values: 50000+0x30 }
      - { series: 'outbox_oldest_pending_age_seconds{job="shop", instance="a"}', values: 200+0x30 }
      - { series: 'outbox_oldest_pending_age_seconds{job="shop", instance="b"}', values: 200+0x30 }
      - { series: 'outbox_route_sets{job="shop", instance="a"}', values: 1+0x40 }
      - { series: 'outbox_route_sets{job="shop", instance="b"}', values: 1+0x40 }
      - { series: 'outbox_dead_events{job="shop", instance="a"}', values: 0+0x30 }
      - { series: 'outbox_dead_events{job="shop", instance="b"}', values: 0+0x30 }
      - { series: 'outbox_unowned_lanes{job="shop", instance="a"}', values: 0 32 0+0x28 }
      - { series: 'outbox_unowned_lanes{job="shop", instance="b"}', values: 0 32 0+0x28 }
      - { series: 'outbox_oldest_snapshot_age_seconds{job="shop", instance="a"}', values: 3000+0x30 }
      - { series: 'outbox_oldest_snapshot_age_seconds{job="shop", instance="b"}', values: 3000+0x30 }
      - { series: 'outbox_unavailable_topics{job="shop", instance="a", destination="bus"}', values: 0+0x30 }
      - { series: 'outbox_unavailable_topics{job="shop", instance="b", destination="bus"}', values: 0+0x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: a backlog alerts while it grows, and not while it drains
    interval: 1m
    input_series:
      - { series: 'outbox_pending_events{job="shop", instance="a"}', values: 20000+1000x20 39000-1000x10 }
      - { series: 'outbox_pending_events{job="shop", instance="b"}', values: 20000+1000x20 39000-1000x10 }
      - { series: 'outbox_delayed_events{job="shop", instance="a"}', values: 0+0x31 }
      - { series: 'outbox_delayed_events{job="shop", instance="b"}', values: 0+0x31 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="OutboxBacklogGrowing"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: two replicas give one alert, with the true count
    interval: 1m
    input_series:
      - { series: 'outbox_dead_events{job="shop", instance="a"}', values: 3+0x10 }
      - { series: 'outbox_dead_events{job="shop", instance="b"}', values: 3+0x10 }
      - { series: 'outbox_oldest_pending_age_seconds{job="shop", instance="a"}', values: 0+60x10 }
      - { series: 'outbox_oldest_pending_age_seconds{job="shop", instance="b"}', values: 0+60x10 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="OutboxDeadEvents"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="OutboxDeadEvents"}', value: 1 }
          - { labels: '{alertname="OutboxEventsLate"}', value: 1 }
    alert_rule_test:
      - alertname: OutboxDeadEvents
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations:
              summary: 3 events are out of attempts.
              description: Run `outboxd status` for the reasons and owners, then replay or discard them.

  - name: a broken adoption alerts until it is repaired, and a blip does not
    interval: 1m
    input_series:
      - { series: 'outbox_broken_adoptions{job="shop", instance="a"}', values: 0 1 0 1 1 0 }
      - { series: 'outbox_broken_adoptions{job="shop", instance="b"}', values: 0 1 0 1 1 0 }
    alert_rule_test:
      - { alertname: OutboxAdoptionBroken, eval_time: 1m, exp_alerts: [] }
      - alertname: OutboxAdoptionBroken
        eval_time: 4m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations:
              summary: 1 adopted tables need repair.
              description: Their new rows may not be relayed. Run `outboxd adopt --list` for the reasons.
      - { alertname: OutboxAdoptionBroken, eval_time: 5m, exp_alerts: [] }

  - name: one replica's outage alerts, and a blip does not
    interval: 1m
    input_series:
      - { series: 'outbox_destination_up{job="shop", instance="a", destination="bus"}', values: 1+0x10 }
      - { series: 'outbox_destination_up{job="shop", instance="b", destination="bus"}', values: 1 0 1 1 1 0+0x5 }
      - { series: 'outbox_database_up{job="shop", instance="a"}', values: 1+0x10 }
      - { series: 'outbox_database_up{job="shop", instance="b"}', values: 1 0 1 1 1 0+0x5 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="OutboxDatabaseDown"}', value: 1 }
          - { labels: '{alertname="OutboxDestinationDown"}', value: 1 }

  - name: the backlog is unknown only when no replica can read it
    interval: 1m
    input_series:
      - { series: 'outbox_status_up{job="shop", instance="a"}', values: 0+0x20 }
      - { series: 'outbox_status_up{job="shop", instance="b"}', values: 1+0x9 0+0x10 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="OutboxBacklogUnknown"}', value: 1 }

  - name: losing one replica is fine, and losing the last is not
    interval: 1m
    input_series:
      - { series: 'outbox_build_info{job="shop", instance="a"}', values: 1 1 stale }
      - { series: 'outbox_build_info{job="shop", instance="b"}', values: 1+0x9 stale }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples:
          - { labels: '{alertname="OutboxNoRelay"}', value: 1 }

  - name: slow troubles alert once they last
    interval: 1m
    input_series:
      - { series: 'outbox_unowned_lanes{job="shop", instance="a"}', values: 32+0x35 }
      - { series: 'outbox_unowned_lanes{job="shop", instance="b"}', values: 32+0x35 }
      - { series: 'outbox_route_sets{job="shop", instance="a"}', values: 2+0x35 }
      - { series: 'outbox_route_sets{job="shop", instance="b"}', values: 2+0x35 }
      - { series: 'outbox_unavailable_topics{job="shop", instance="a", destination="bus"}', values: 1+0x35 }
      - { series: 'outbox_unavailable_topics{job="shop", instance="b", destination="bus"}', values: 1+0x35 }
      - { series: 'outbox_oldest_snapshot_age_seconds{job="shop", instance="a"}', values: 3700+60x35 }
      - { series: 'outbox_oldest_snapshot_age_seconds{job="shop", instance="b"}', values: 3700+60x35 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="OutboxLanesUnowned"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="OutboxLanesUnowned"}', value: 1 }
          - { labels: '{alertname="OutboxOldSnapshot"}', value: 1 }
          - { labels: '{alertname="OutboxRoutesDiffer"}', value: 1 }
          - { labels: '{alertname="OutboxTopicUnavailable"}', value: 1 }
