acknowledge: POST /api/v1/acknowledge
config:
  additionalProperties:
    properties:
      from: {type: string}
      source:
        enum: [default, environment, file, flag, profile]
      value: {}
    required: [from, source, value]
    type: object
  type: object
dashboard:
  properties:
    expires:
      anyOf:
      - {type: string}
      - {type: 'null'}
    url: {type: string}
  required: [url, expires]
  type: object
db backup:
  properties:
    message: {type: string}
    rows: {type: integer}
    source: {type: string}
    target: {type: string}
  required: [source, target, rows, message]
  type: object
db copy:
  properties:
    message: {type: string}
    rows: {type: integer}
    source: {type: string}
    target: {type: string}
  required: [source, target, rows, message]
  type: object
db hand-over:
  properties:
    message: {type: string}
  required: [message]
  type: object
db restore:
  properties:
    message: {type: string}
    rows: {type: integer}
    source: {type: string}
    target: {type: string}
  required: [source, target, rows, message]
  type: object
demo:
  properties:
    incidents:
      items:
        properties:
          action:
            enum: [downgrade, dump, exit, hot-switch, none, recover, recover-in-place, reschedule-job, reschedule-pod, retry]
          cause: {type: string}
          closed:
            anyOf:
            - {type: string}
            - {type: 'null'}
          diagnoses:
            items:
              properties:
                blames: {type: string}
                cause: {type: string}
                lines:
                  items: {type: string}
                  type: array
                node: {type: string}
                pod: {type: string}
                remedies:
                  items: {type: string}
                  type: array
                summary: {type: string}
              required: [pod, node, cause, blames, summary, lines, remedies]
              type: object
            type: array
          id: {type: integer}
          job:
            anyOf:
            - {type: string}
            - {type: 'null'}
          node:
            anyOf:
            - {type: string}
            - {type: 'null'}
          opened: {type: string}
          outcome:
            enum: [cancelled, cleared, failed, open, recovered, relapsed, released, unknown]
          reason: {type: string}
          redone_steps:
            anyOf:
            - {type: integer}
            - {type: 'null'}
          resumed:
            anyOf:
            - {type: string}
            - {type: 'null'}
          rule: {type: string}
        required: [id, cause, job, node, action, rule, reason, outcome, opened, resumed, closed, redone_steps, diagnoses]
        type: object
      type: array
    job: {type: string}
    nodes:
      items:
        properties:
          name: {type: string}
          virtual: {type: boolean}
        required: [name, virtual]
        type: object
      type: array
    pods:
      items:
        properties:
          name: {type: string}
          runs: {type: integer}
        required: [name, runs]
        type: object
      type: array
    reason: {type: string}
    reschedulings: {type: integer}
    status:
      enum: [failed, interrupted, succeeded]
    url: {type: string}
  required: [job, status, reason, reschedulings, url, nodes, pods, incidents]
  type: object
diagnose:
  properties:
    also_seen:
      default: []
      items:
        properties:
          cause: {type: string}
          file: {type: string}
          line: {type: integer}
          node:
            anyOf:
            - {type: string}
            - {type: 'null'}
          rank:
            anyOf:
            - {type: integer}
            - {type: 'null'}
          rule: {type: string}
          text: {type: string}
        required: [file, line, text, rule, cause, node, rank]
        type: object
      type: array
    blames: {type: string}
    cause: {type: string}
    confidence: {type: string}
    evidence:
      default: []
      items:
        properties:
          cause: {type: string}
          file: {type: string}
          line: {type: integer}
          node:
            anyOf:
            - {type: string}
            - {type: 'null'}
          rank:
            anyOf:
            - {type: integer}
            - {type: 'null'}
          rule: {type: string}
          text: {type: string}
        required: [file, line, text, rule, cause, node, rank]
        type: object
      type: array
    node:
      anyOf:
      - {type: string}
      - {type: 'null'}
      default: null
    notes:
      default: []
      items: {type: string}
      type: array
    peer:
      anyOf:
      - {type: string}
      - {type: 'null'}
      default: null
    possibilities:
      default: []
      items:
        additionalProperties: false
        properties:
          applies_when: {type: string}
          cause: {type: string}
          remedy: {type: string}
        required: [cause, applies_when, remedy]
        type: object
      type: array
    rank:
      anyOf:
      - {type: integer}
      - {type: 'null'}
      default: null
    remedies:
      default: []
      items: {type: string}
      type: array
    stopgap:
      anyOf:
      - {type: string}
      - {type: 'null'}
      default: null
    summary: {type: string}
  required: [cause, blames, summary, confidence]
  type: object
env:
  properties:
    container: {type: string}
    pod: {type: string}
    rank:
      anyOf:
      - {type: integer}
      - {type: 'null'}
    variables:
      additionalProperties: {type: string}
      type: object
  required: [pod, rank, container, variables]
  type: object
env --check:
  properties:
    checked:
      items: {type: string}
      type: array
    findings:
      items:
        properties:
          level: {type: string}
          message: {type: string}
          variable: {type: string}
        required: [variable, level, message]
        type: object
      type: array
  required: [checked, findings]
  type: object
faults: GET /api/v1/faults
history:
  properties:
    items:
      items:
        properties:
          at: {type: string}
          data: {}
          id:
            anyOf:
            - {type: integer}
            - {type: string}
          incident:
            anyOf:
            - {type: integer}
            - {type: 'null'}
          job:
            anyOf:
            - {type: string}
            - {type: 'null'}
          job_name:
            anyOf:
            - {type: string}
            - {type: 'null'}
          node:
            anyOf:
            - {type: string}
            - {type: 'null'}
          text: {type: string}
          type: {type: string}
        required: [type, id, at, job, job_name, node, incident, text, data]
        type: object
      type: array
    more: {type: boolean}
  required: [items, more]
  type: object
incidents: GET /api/v1/incidents
isolate: POST /api/v1/isolate
jobs: GET /api/v1/jobs
launch:
  properties:
    generations: {type: integer}
    job: {type: string}
    reason: {type: string}
    status:
      enum: [failed, succeeded]
  required: [job, status, reason, generations]
  type: object
lemons: GET /api/v1/lemons
lint:
  properties:
    findings:
      items:
        properties:
          cause: {type: string}
          file: {type: string}
          fix: {type: string}
          level:
            enum: [error, warning]
          line: {type: integer}
          message: {type: string}
          rule: {type: integer}
        required: [file, line, rule, level, cause, fix, message]
        type: object
      type: array
    jobs:
      items:
        properties:
          assumes:
            items: {type: string}
            type: array
          file: {type: string}
          forecast:
            items:
              properties:
                action:
                  enum: [downgrade, dump, exit, hot-switch, none, recover, recover-in-place, reschedule-job, reschedule-pod, retry]
                decisions:
                  items: {type: string}
                  type: array
                fault: {type: string}
                outcome:
                  enum: [cancelled, cleared, failed, open, recovered, relapsed, released, unknown]
                pod: {type: string}
                replaced: {type: string}
                situation: {type: string}
                summary: {type: string}
              required: [fault, pod, action, outcome, replaced, situation, summary, decisions]
              type: object
            type: array
          line: {type: integer}
          name: {type: string}
          no_forecast: {default: '', type: string}
        required: [name, line, assumes, forecast, file]
        type: object
      type: array
  required: [findings, jobs]
  type: object
noded:
  properties:
    faults:
      items: {type: string}
      type: array
  required: [faults]
  type: object
nodes: GET /api/v1/nodes
pause: POST /api/v1/pause
probe:
  properties:
    devices:
      items:
        properties:
          bus: {default: '', type: string}
          id: {type: string}
          model: {default: '', type: string}
          resource: {default: '', type: string}
          serial: {default: '', type: string}
          uuid: {default: '', type: string}
          virtual: {default: false, type: boolean}
        required: [id]
        type: object
      type: array
    faults:
      items:
        properties:
          code: {type: string}
          level:
            enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
          meaning: {type: string}
          message: {type: string}
          remedy: {type: string}
          subject: {type: string}
        required: [subject, code, level, meaning, remedy, message]
        type: object
      type: array
    holders:
      items:
        properties:
          devices:
            items: {type: string}
            type: array
          namespace: {type: string}
          pod: {type: string}
        required: [namespace, pod, devices]
        type: object
      type: array
    probes:
      items:
        properties:
          probe: {type: string}
          reason: {default: '', type: string}
          state: {type: string}
        required: [probe, state]
        type: object
      type: array
  required: [devices, faults, probes, holders]
  type: object
ranktable build: hccl.json
ranktable check:
  properties:
    findings:
      items:
        properties:
          message: {type: string}
          where: {type: string}
        required: [where, message]
        type: object
      type: array
    format:
      anyOf:
      - enum: ['1.0', '1.2', '2.0', v1, v2]
      - {type: 'null'}
    ranks: {type: integer}
  required: [format, ranks, findings]
  type: object
ranktable convert: hccl.json
release: POST /api/v1/release
repair: POST /api/v1/repair
replay:
  properties:
    assumptions:
      items: {type: string}
      type: array
    days: {type: number}
    faults: {type: integer}
    faults_after_repair: {type: integer}
    node_hours_faulty: {type: number}
    nodes: {type: integer}
    nodes_with_faults: {type: integer}
    peak_nodes_faulty: {type: integer}
    relapses_within:
      additionalProperties: {type: integer}
      type: object
    runs:
      items:
        properties:
          healthy_node_hours_withheld: {default: 0, type: number}
          isolations: {default: 0, type: integer}
          isolations_refused: {default: 0, type: integer}
          jobs_interrupted: {default: 0, type: integer}
          node_hours_withheld: {default: 0, type: number}
          operator_releases: {default: 0, type: integer}
          relapses_caught: {default: 0, type: integer}
          settings: {type: object}
        required: [settings]
        type: object
      type: array
    savings:
      properties:
        outages: {type: integer}
        repair:
          items:
            properties:
              cause: {type: string}
              node_hours_faulty: {default: 0, type: number}
              node_hours_saved_at_most: {default: 0, type: number}
              outages: {default: 0, type: integer}
              shortened_at_most: {default: 0, type: integer}
            required: [cause]
            type: object
          type: array
        spares:
          items:
            properties:
              node_hours_idle: {type: number}
              node_hours_saved: {type: number}
              outages_covered: {type: integer}
              spares: {type: integer}
            required: [spares, outages_covered, node_hours_saved, node_hours_idle]
            type: object
          type: array
      required: [outages, repair, spares]
      type: object
  required: [days, faults, nodes_with_faults, peak_nodes_faulty, node_hours_faulty, faults_after_repair, relapses_within, nodes, runs, savings, assumptions]
  type: object
report: GET /api/v1/report
resume: POST /api/v1/resume
run:
  properties:
    incidents:
      items:
        properties:
          action:
            enum: [downgrade, dump, exit, hot-switch, none, recover, recover-in-place, reschedule-job, reschedule-pod, retry]
          cause: {type: string}
          closed:
            anyOf:
            - {type: string}
            - {type: 'null'}
          diagnoses:
            items:
              properties:
                blames: {type: string}
                cause: {type: string}
                lines:
                  items: {type: string}
                  type: array
                node: {type: string}
                pod: {type: string}
                remedies:
                  items: {type: string}
                  type: array
                summary: {type: string}
              required: [pod, node, cause, blames, summary, lines, remedies]
              type: object
            type: array
          id: {type: integer}
          job:
            anyOf:
            - {type: string}
            - {type: 'null'}
          node:
            anyOf:
            - {type: string}
            - {type: 'null'}
          opened: {type: string}
          outcome:
            enum: [cancelled, cleared, failed, open, recovered, relapsed, released, unknown]
          reason: {type: string}
          redone_steps:
            anyOf:
            - {type: integer}
            - {type: 'null'}
          resumed:
            anyOf:
            - {type: string}
            - {type: 'null'}
          rule: {type: string}
        required: [id, cause, job, node, action, rule, reason, outcome, opened, resumed, closed, redone_steps, diagnoses]
        type: object
      type: array
    job: {type: string}
    nodes:
      items:
        properties:
          name: {type: string}
          virtual: {type: boolean}
        required: [name, virtual]
        type: object
      type: array
    pods:
      items:
        properties:
          name: {type: string}
          runs: {type: integer}
        required: [name, runs]
        type: object
      type: array
    reason: {type: string}
    reschedulings: {type: integer}
    status:
      enum: [failed, interrupted, succeeded]
    url: {type: string}
  required: [job, status, reason, reschedulings, url, nodes, pods, incidents]
  type: object
status: GET /api/v1/summary
token:
  properties:
    expires:
      anyOf:
      - {type: string}
      - {type: 'null'}
    name: {type: string}
    role:
      enum: [agent, job, operator, team, viewer]
    token: {type: string}
  required: [role, name, expires, token]
  type: object
why: GET /api/v1/why
