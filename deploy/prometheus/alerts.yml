# Alerts for outboxd. They take the relays that share `namespace` and `job` to be one outbox.
# Every replica reports the whole backlog, so those figures are combined with max, never sum.
groups:
  - name: outboxd
    rules:
      - alert: OutboxEventsLate
        expr: max by (namespace, job) (outbox_oldest_pending_age_seconds) > 300
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "An event has waited {{ $value | humanizeDuration }}."
          description: "Run `outboxd status` to see what holds it."

      - alert: OutboxBacklogGrowing
        expr: |
          max by (namespace, job) (outbox_pending_events - outbox_delayed_events) > 10000
          and
          max by (namespace, job) (outbox_pending_events - outbox_delayed_events)
            > max by (namespace, job) (outbox_pending_events offset 5m - outbox_delayed_events offset 5m)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} events are due, and the number is rising."
          description: "Events are written faster than they are delivered. Check the destinations, then add a replica."

      - alert: OutboxDeadEvents
        expr: max by (namespace, job) (outbox_dead_events) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} events are out of attempts."
          description: "Run `outboxd status` for the reasons and owners, then replay or discard them."

      - alert: OutboxAdoptionBroken
        expr: max by (namespace, job) (outbox_broken_adoptions) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} adopted tables need repair."
          description: "Their new rows may not be relayed. Run `outboxd adopt --list` for the reasons."

      - alert: OutboxDestinationDown
        expr: min by (namespace, job, destination) (outbox_destination_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A relay cannot send to {{ $labels.destination }}."
          description: "Its events wait and none is lost. /readyz gives the reason."

      - alert: OutboxTopicUnavailable
        expr: max by (namespace, job, destination) (outbox_unavailable_topics) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} topics at {{ $labels.destination }} hold events."
          description: "Run `outboxd status` for their names, then create or bind them."

      - alert: OutboxDatabaseDown
        expr: min by (namespace, job) (outbox_database_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A relay cannot use the database."
          description: "/readyz gives the reason."

      - alert: OutboxBacklogUnknown
        expr: max by (namespace, job) (outbox_status_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No relay can read the backlog, so its alerts cannot fire."
          description: "Run `outboxd status` with the relay's database login to see why."

      - alert: OutboxNoRelay
        expr: |
          count by (namespace, job) (max_over_time(outbox_build_info[1d]))
          unless
          count by (namespace, job) (outbox_build_info)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No relay of this outbox answers scrapes."
          description: "Events pile up in the table until one runs."

      - alert: OutboxLanesUnowned
        expr: min by (namespace, job) (outbox_unowned_lanes) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} lanes have no relay."
          description: "Their events do not move. Read the relays' logs."

      - alert: OutboxRoutesDiffer
        expr: max by (namespace, job) (outbox_route_sets) > 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The replicas run different routes or addresses."
          description: "Finish or undo the rollout."

      - alert: OutboxOldSnapshot
        expr: max by (namespace, job) (outbox_oldest_snapshot_age_seconds) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A transaction has been open for {{ $value | humanizeDuration }}."
          description: "It keeps vacuum from cleaning the outbox. Find it in pg_stat_activity or pg_prepared_xacts."
