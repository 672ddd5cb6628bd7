clusterd_accelerator_seconds_lost_total:
  labels:
    phase: [decide, detect, repair]
  type: counter
clusterd_database_up: {type: gauge}
clusterd_devices: {type: gauge}
clusterd_incidents_ended_total:
  labels:
    action: [downgrade, dump, exit, hot-switch, none, recover, recover-in-place, reschedule-job, reschedule-pod, retry]
    outcome: [cancelled, cleared, failed, recovered, relapsed, released, unknown]
  type: counter
clusterd_jobs:
  labels:
    status: [deleted, failed, pending, recovering, running, succeeded]
  type: gauge
clusterd_journal_entries_total:
  labels:
    kind: [decision, evidence, job, node, operator, outcome, phase, refusal, report, signal]
  type: counter
clusterd_leader: {type: gauge}
clusterd_longest_outage_seconds: {type: gauge}
clusterd_needs_person:
  labels:
    kind: [blindness, incident, node]
  type: gauge
clusterd_nodes:
  labels:
    health: [degraded, faulty, healthy, unknown]
  type: gauge
clusterd_nodes_in_planned_work:
  labels:
    health: [degraded, faulty, healthy, unknown]
  type: gauge
clusterd_nodes_in_repair: {type: gauge}
clusterd_nodes_unenforced: {type: gauge}
clusterd_nodes_unseen: {type: gauge}
clusterd_nodes_withheld: {type: gauge}
clusterd_open_faults: {type: gauge}
clusterd_open_incidents: {type: gauge}
clusterd_paused: {type: gauge}
clusterd_problems: {type: gauge}
clusterd_recovery_seconds_bucket:
  labels:
    le: [+Inf, '0.5', '1.0', '10.0', '120.0', '1800.0', '2.5', '30.0', '300.0', '3600.0', '5.0', '60.0', '600.0']
  type: histogram
clusterd_recovery_seconds_count: {type: histogram}
clusterd_recovery_seconds_sum: {type: histogram}
clusterd_synced: {type: gauge}
clusterd_webhook_attempts_total:
  labels:
    result: [delivered, dropped, failed]
  type: counter
