# Prometheus alert rules. They assume that the scrape job is named `clusterd`.
# docs/operate.md says what to do about each.
groups:
  - name: clusterd
    rules:
      - alert: ClusterdDown
        expr: absent(up{job="clusterd"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No clusterd server answers, so no job is recovered.
      - alert: ClusterdDatabaseLost
        expr: clusterd_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: clusterd cannot use its database, so no job is recovered.
          description: /healthz or the server's log names the cause.
      - alert: ClusterdNotSynced
        expr: max by (job) (clusterd_synced) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No clusterd replica leads and knows the cluster's nodes and pods.
      - alert: ClusterdNeedsPerson
        expr: max by (job, kind) (clusterd_needs_person) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ if eq $labels.kind "blindness" }}clusterd is blind, so faults would go unnoticed.
            {{- else if eq $value 1.0 }}1 {{ $labels.kind }} needs a person.
            {{- else }}{{ $value }} {{ $labels.kind }}s need a person.{{ end }}
          description: "`clusterd status` says why."
      - alert: ClusterdLongOutage
        expr: max by (job) (clusterd_longest_outage_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "A job has stood still for {{ $value | humanizeDuration }}."
          description: "`clusterd incidents --outcome open` lists the outages."
      - alert: ClusterdManyNodesUnknown
        expr: >-
          sum by (job) (clusterd_nodes{health="unknown"} - clusterd_nodes_in_planned_work)
          / sum by (job) (clusterd_nodes) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The health of {{ $value | humanizePercentage }} of the nodes is unknown."
          description: "`clusterd nodes --health unknown` says why."
      - alert: ClusterdLeftPaused
        expr: max by (job) (clusterd_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: clusterd has been paused for four hours, so broken nodes are not isolated.
      - alert: ClusterdUnreadableInput
        expr: max by (job) (clusterd_problems) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "clusterd cannot read an input, or refuses a caller ({{ $value }} problems)."
          description: "`clusterd status` names them."
      - alert: ClusterdWebhookFailing
        expr: increase(clusterd_webhook_attempts_total{result!="delivered"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook does not take clusterd's messages.
