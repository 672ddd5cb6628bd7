feed state:
  properties:
    has_platform: {default: true, type: boolean}
    platform_lost: {default: false, type: boolean}
    reason: {type: string}
    reschedule:
      enum: [all, auto, 'off', 'on']
      type: string
    revision: {type: integer}
    status:
      enum: [database-lost, loading, ok, standby]
      type: string
    version: {type: string}
  required: [status, reason, version, reschedule, revision]
  type: object
webhook:
  properties:
    at: {format: date-time, type: string}
    event:
      enum: [ended, needs-person, opened]
      type: string
    id: {type: string}
    incident:
      properties:
        accelerator_hours_lost: {type: number}
        acknowledged_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        action:
          enum: [downgrade, dump, exit, hot-switch, none, recover, recover-in-place, reschedule-job, reschedule-pod, retry]
          type: string
        began: {format: date-time, type: string}
        category: {type: string}
        cause: {type: string}
        closed:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        decided:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        device_count: {type: integer}
        id: {type: integer}
        job:
          anyOf:
          - {type: string}
          - {type: 'null'}
        job_name:
          anyOf:
          - {type: string}
          - {type: 'null'}
        jobs_touched:
          items: {type: string}
          type: array
        needs_person:
          anyOf:
          - {type: string}
          - {type: 'null'}
        node:
          anyOf:
          - {type: string}
          - {type: 'null'}
        nodes:
          items: {type: string}
          type: array
        opened: {format: date-time, type: string}
        outcome:
          enum: [cancelled, cleared, failed, open, recovered, relapsed, released, unknown]
          type: string
        reason: {type: string}
        redone_steps:
          anyOf:
          - {type: integer}
          - {type: 'null'}
        relapses: {type: integer}
        resumed:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        rule: {type: string}
        seconds:
          properties:
            decide: {type: number}
            detect: {type: number}
            repair: {type: number}
          required: [detect, decide, repair]
          type: object
        shared_labels:
          items: {type: string}
          type: array
        slowed_job: {type: boolean}
        stopped_job: {type: boolean}
        ticket:
          items: {type: string}
          type: array
        would_replace: {type: integer}
      required: [id, cause, category, job, job_name, stopped_job, slowed_job, relapses, node, action, rule, reason, outcome, needs_person, ticket, nodes, shared_labels, jobs_touched, acknowledged_by, would_replace, began, opened, decided, resumed, closed, seconds, redone_steps, device_count, accelerator_hours_lost]
      type: object
    text: {type: string}
  required: [id, event, at, text, incident]
  type: object
