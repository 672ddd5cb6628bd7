paths:
  /api/v1/acknowledge:
    post:
      operationId: acknowledge
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/AcknowledgeOrder'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Done'}
        '400':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '401':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '403':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '409':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      security:
      - HTTPBearer: []
      tags: [Orders]
  /api/v1/costs:
    get:
      operationId: get_costs
      parameters:
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: job
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: namespace
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: limit
        required: false
        schema: {default: 20, maximum: 500, minimum: 1, type: integer}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Costs'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/faults:
    get:
      operationId: list_faults
      parameters:
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: node
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: code
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: level
        required: false
        schema:
          anyOf:
          - enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
            type: string
      - in: query
        name: open
        required: false
        schema:
          anyOf:
          - {type: boolean}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-code, -level, -node, -opened, code, level, node, opened]
            type: string
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 500, minimum: 1, type: integer}
      - in: query
        name: cursor
        required: false
        schema:
          anyOf:
          - {maxLength: 8192, pattern: '^[0-9]{1,12}\.[0-9]{9}~|^~', type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/FaultRecordPage'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/faults.csv:
    get:
      operationId: export_faults
      parameters:
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: node
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: code
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: level
        required: false
        schema:
          anyOf:
          - enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
            type: string
      - in: query
        name: open
        required: false
        schema:
          anyOf:
          - {type: boolean}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-code, -level, -node, -opened, code, level, node, opened]
            type: string
      responses:
        '200':
          content:
            text/csv: {}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/feed:
    get:
      operationId: get_feed
      parameters:
      - in: query
        name: after
        required: false
        schema:
          anyOf:
          - {maximum: 1000000000000000, minimum: 0, type: integer}
      - in: query
        name: journal
        required: false
        schema: {default: true, type: boolean}
      - in: query
        name: follow
        required: false
        schema: {default: true, type: boolean}
      - in: header
        name: last-event-id
        required: false
        schema:
          anyOf:
          - {maximum: 1000000000000000, minimum: 0, type: integer}
      responses:
        '200':
          content:
            text/event-stream: {}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Live]
  /api/v1/incidents:
    get:
      operationId: list_incidents
      parameters:
      - in: query
        name: job
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: node
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: namespace
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: action
        required: false
        schema:
          anyOf:
          - enum: [downgrade, dump, exit, hot-switch, none, recover, recover-in-place, reschedule-job, reschedule-pod, retry]
            type: string
      - in: query
        name: outcome
        required: false
        schema:
          anyOf:
          - enum: [cancelled, cleared, failed, open, recovered, relapsed, released, unknown]
            type: string
      - in: query
        name: category
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: needs_person
        required: false
        schema:
          anyOf:
          - {type: boolean}
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-action, -job, -lasted, -opened, -outcome, action, job, lasted, opened, outcome]
            type: string
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 500, minimum: 1, type: integer}
      - in: query
        name: cursor
        required: false
        schema:
          anyOf:
          - {maxLength: 8192, pattern: '^[0-9]{1,18}$|^~', type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/IncidentPage'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/incidents.csv:
    get:
      operationId: export_incidents
      parameters:
      - in: query
        name: job
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: node
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: namespace
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: action
        required: false
        schema:
          anyOf:
          - enum: [downgrade, dump, exit, hot-switch, none, recover, recover-in-place, reschedule-job, reschedule-pod, retry]
            type: string
      - in: query
        name: outcome
        required: false
        schema:
          anyOf:
          - enum: [cancelled, cleared, failed, open, recovered, relapsed, released, unknown]
            type: string
      - in: query
        name: category
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: needs_person
        required: false
        schema:
          anyOf:
          - {type: boolean}
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-action, -job, -lasted, -opened, -outcome, action, job, lasted, opened, outcome]
            type: string
      responses:
        '200':
          content:
            text/csv: {}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/incidents/{id}:
    get:
      operationId: get_incident
      parameters:
      - in: path
        name: id
        required: true
        schema: {maximum: 1000000000000000, minimum: 1, type: integer}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/IncidentDetail'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/isolate:
    post:
      operationId: isolate
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/IsolateOrder'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/NodesDone'}
        '400':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '401':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '403':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '409':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      security:
      - HTTPBearer: []
      tags: [Orders]
  /api/v1/jobs:
    get:
      operationId: list_jobs
      parameters:
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: namespace
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: status
        required: false
        schema:
          anyOf:
          - enum: [deleted, failed, pending, recovering, running, succeeded]
            type: string
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-created, -name, -status, created, name, status]
            type: string
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 500, minimum: 1, type: integer}
      - in: query
        name: cursor
        required: false
        schema:
          anyOf:
          - {maxLength: 8192, pattern: '^[0-9]{1,12}\.[0-9]{9}~|^~', type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/JobPage'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/jobs.csv:
    get:
      operationId: export_jobs
      parameters:
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: namespace
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: status
        required: false
        schema:
          anyOf:
          - enum: [deleted, failed, pending, recovering, running, succeeded]
            type: string
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-created, -name, -status, created, name, status]
            type: string
      responses:
        '200':
          content:
            text/csv: {}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/jobs/{job}:
    get:
      operationId: get_job
      parameters:
      - in: path
        name: job
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/JobDetail'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/journal:
    get:
      operationId: list_journal
      parameters:
      - in: query
        name: job
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: node
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: incident
        required: false
        schema:
          anyOf:
          - {maximum: 1000000000000000, minimum: 1, type: integer}
      - in: query
        name: kind
        required: false
        schema:
          anyOf:
          - enum: [decision, evidence, job, node, operator, outcome, phase, refusal, report, signal]
            type: string
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-time, time]
            type: string
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 500, minimum: 1, type: integer}
      - in: query
        name: cursor
        required: false
        schema:
          anyOf:
          - {maxLength: 8192, pattern: '^[0-9]{1,18}$|^~', type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/EntryPage'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/journal.csv:
    get:
      operationId: export_journal
      parameters:
      - in: query
        name: job
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: node
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: incident
        required: false
        schema:
          anyOf:
          - {maximum: 1000000000000000, minimum: 1, type: integer}
      - in: query
        name: kind
        required: false
        schema:
          anyOf:
          - enum: [decision, evidence, job, node, operator, outcome, phase, refusal, report, signal]
            type: string
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-time, time]
            type: string
      responses:
        '200':
          content:
            text/csv: {}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/lemons:
    get:
      operationId: get_lemons
      parameters:
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: limit
        required: false
        schema: {default: 20, maximum: 500, minimum: 1, type: integer}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Lemons'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/nodes:
    get:
      operationId: list_nodes
      parameters:
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: health
        required: false
        schema:
          anyOf:
          - enum: [degraded, faulty, healthy, unknown]
            type: string
      - in: query
        name: withheld
        required: false
        schema:
          anyOf:
          - {type: boolean}
      - in: query
        name: needs_person
        required: false
        schema:
          anyOf:
          - {type: boolean}
      - in: query
        name: unseen
        required: false
        schema:
          anyOf:
          - {type: boolean}
      - in: query
        name: first
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: last
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-devices, -health, -name, devices, health, name]
            type: string
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 500, minimum: 1, type: integer}
      - in: query
        name: cursor
        required: false
        schema:
          anyOf:
          - {maxLength: 8192, type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/NodePage'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/nodes.csv:
    get:
      operationId: export_nodes
      parameters:
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: health
        required: false
        schema:
          anyOf:
          - enum: [degraded, faulty, healthy, unknown]
            type: string
      - in: query
        name: withheld
        required: false
        schema:
          anyOf:
          - {type: boolean}
      - in: query
        name: needs_person
        required: false
        schema:
          anyOf:
          - {type: boolean}
      - in: query
        name: unseen
        required: false
        schema:
          anyOf:
          - {type: boolean}
      - in: query
        name: first
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: last
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-devices, -health, -name, devices, health, name]
            type: string
      responses:
        '200':
          content:
            text/csv: {}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/nodes/{name}:
    get:
      operationId: get_node
      parameters:
      - in: path
        name: name
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/NodeDetail'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/pause:
    post:
      operationId: pause
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/TimedOrder'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Done'}
        '400':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '401':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '403':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '409':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      security:
      - HTTPBearer: []
      tags: [Orders]
  /api/v1/pods:
    get:
      operationId: list_pods
      parameters:
      - in: query
        name: job
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: node
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-node, -rank, node, rank]
            type: string
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 500, minimum: 1, type: integer}
      - in: query
        name: cursor
        required: false
        schema:
          anyOf:
          - {maxLength: 8192, pattern: '^[0-9]{1,18}~|^~', type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/PodPage'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/pods.csv:
    get:
      operationId: export_pods
      parameters:
      - in: query
        name: job
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: node
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: sort
        required: false
        schema:
          anyOf:
          - enum: [-node, -rank, node, rank]
            type: string
      responses:
        '200':
          content:
            text/csv: {}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/release:
    post:
      operationId: release
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/NodeOrder'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/NodesDone'}
        '400':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '401':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '403':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '409':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      security:
      - HTTPBearer: []
      tags: [Orders]
  /api/v1/repair:
    post:
      operationId: repair
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/RepairOrder'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/NodesDone'}
        '400':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '401':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '403':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '409':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      security:
      - HTTPBearer: []
      tags: [Orders]
  /api/v1/report:
    get:
      operationId: get_report
      parameters:
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {format: date, type: string}
          - {pattern: '^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$', type: string}
      - in: query
        name: job
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: namespace
        required: false
        schema:
          anyOf:
          - {maxLength: 1024, type: string}
      - in: query
        name: limit
        required: false
        schema: {default: 20, maximum: 10000, minimum: 1, type: integer}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Report'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/resume:
    post:
      operationId: resume
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/Order'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Done'}
        '400':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '401':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '403':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '409':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '413':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      security:
      - HTTPBearer: []
      tags: [Orders]
  /api/v1/summary:
    get:
      operationId: get_summary
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Summary'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /api/v1/why:
    get:
      operationId: explain
      parameters:
      - in: query
        name: subject
        required: true
        schema: {maxLength: 1024, type: string}
      - in: query
        name: kind
        required: false
        schema:
          anyOf:
          - enum: [incident, job, node]
            type: string
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Explanation'}
        '404':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Failure'}
      tags: [Reading]
  /healthz:
    get:
      operationId: get_health
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ServerState'}
        '503':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ServerState'}
      tags: [Server]
  /livez:
    get:
      operationId: get_liveness
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ServerState'}
      tags: [Server]
schemas:
  AcknowledgeOrder:
    additionalProperties: false
    properties:
      incident: {maximum: 1000000000000000.0, minimum: 1.0, type: integer}
      reason: {default: '', maxLength: 1000, type: string}
      who: {default: '', maxLength: 100, type: string}
    required: [incident]
    type: object
  Attention:
    properties:
      blind:
        anyOf:
        - {type: string}
        - {type: 'null'}
      incident_count: {type: integer}
      incidents:
        items: {$ref: '#/components/schemas/Incident'}
        type: array
      node_count: {type: integer}
      nodes:
        items: {$ref: '#/components/schemas/Node'}
        type: array
    required: [incident_count, incidents, node_count, nodes, blind]
    type: object
  Breakdown:
    properties:
      rest:
        anyOf:
        - {$ref: '#/components/schemas/Share'}
        - {type: 'null'}
      rows:
        items: {$ref: '#/components/schemas/Share'}
        type: array
      unassigned:
        anyOf:
        - {$ref: '#/components/schemas/Share'}
        - {type: 'null'}
    required: [rows, rest, unassigned]
    type: object
  CauseCost:
    properties:
      accelerator_hours: {type: number}
      by_phase: {$ref: '#/components/schemas/Phases'}
      incidents: {type: integer}
      label: {type: string}
      meaning:
        anyOf:
        - {type: string}
        - {type: 'null'}
      name: {type: string}
    required: [incidents, accelerator_hours, by_phase, name, label, meaning]
    type: object
  Change:
    properties:
      at: {format: date-time, type: string}
      kind:
        enum: [order, start]
        type: string
      node:
        anyOf:
        - {type: string}
        - {type: 'null'}
      text: {type: string}
    required: [at, kind, text, node]
    type: object
  Client:
    properties:
      connected: {type: boolean}
      registered: {format: date-time, type: string}
      role: {type: string}
    required: [role, registered, connected]
    type: object
  Cost:
    properties:
      accelerator_hours: {type: number}
      by_phase: {$ref: '#/components/schemas/Phases'}
      incidents: {type: integer}
    required: [incidents, accelerator_hours, by_phase]
    type: object
  Costs:
    properties:
      by_cause:
        items: {$ref: '#/components/schemas/CauseCost'}
        type: array
      by_job:
        items: {$ref: '#/components/schemas/JobCost'}
        type: array
      by_namespace:
        items: {$ref: '#/components/schemas/NamedCost'}
        type: array
      by_node:
        items: {$ref: '#/components/schemas/NamedCost'}
        type: array
      not_counted:
        items: {type: string}
        type: array
      recoveries: {$ref: '#/components/schemas/Recoveries'}
      rest: {$ref: '#/components/schemas/Rest'}
      since: {format: date-time, type: string}
      slowed_hours: {type: number}
      total: {$ref: '#/components/schemas/Cost'}
      until: {format: date-time, type: string}
    required: [since, until, total, slowed_hours, recoveries, by_job, by_namespace, by_cause, by_node, rest, not_counted]
    type: object
  Device:
    properties:
      bus: {type: string}
      health:
        enum: [degraded, faulty, healthy, unknown]
        type: string
      id: {type: string}
      in_use: {type: boolean}
      model: {type: string}
      resource: {type: string}
      serial: {type: string}
      uuid: {type: string}
      virtual: {type: boolean}
      withheld: {type: boolean}
    required: [id, model, bus, uuid, serial, resource, virtual, health, in_use, withheld]
    type: object
  DeviceIsolation:
    properties:
      code: {type: string}
      device: {type: string}
      since: {format: date-time, type: string}
    required: [device, code, since]
    type: object
  Diagnosis:
    properties:
      blames: {type: string}
      cause: {type: string}
      lines:
        items: {type: string}
        type: array
      node: {type: string}
      node_faults:
        items: {$ref: '#/components/schemas/Fault'}
        type: array
      pod: {type: string}
      remedies:
        items: {type: string}
        type: array
      summary: {type: string}
    required: [pod, node, cause, blames, summary, lines, remedies, node_faults]
    type: object
  Done:
    properties:
      message: {type: string}
    required: [message]
    type: object
  Entry:
    properties:
      at: {format: date-time, type: string}
      id: {type: integer}
      incident:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      job:
        anyOf:
        - {type: string}
        - {type: 'null'}
      kind:
        enum: [decision, evidence, job, node, operator, outcome, phase, refusal, report, signal]
        type: string
      node:
        anyOf:
        - {type: string}
        - {type: 'null'}
      text: {type: string}
    required: [id, at, kind, text, incident, job, node]
    type: object
  EntryPage:
    properties:
      items:
        items: {$ref: '#/components/schemas/Entry'}
        type: array
      next:
        anyOf:
        - {type: string}
        - {type: 'null'}
    required: [items, next]
    type: object
  Error:
    properties:
      code:
        enum: [forbidden, invalid, malformed, not-found, refused, too-large, unauthorized, unavailable, wrong-method]
        type: string
      message: {type: string}
      parameter:
        anyOf:
        - {type: string}
        - {type: 'null'}
    required: [code, message, parameter]
    type: object
  Evidence:
    properties:
      at: {format: date-time, type: string}
      disruption: {type: boolean}
      fault:
        anyOf:
        - {$ref: '#/components/schemas/Fault'}
        - {type: 'null'}
      node:
        anyOf:
        - {type: string}
        - {type: 'null'}
      planned: {type: boolean}
      pod:
        anyOf:
        - {type: string}
        - {type: 'null'}
      text: {type: string}
    required: [at, text, node, pod, fault, disruption, planned]
    type: object
  Explanation:
    properties:
      id: {type: string}
      kind:
        enum: [incident, job, node]
        type: string
      sentences:
        items: {type: string}
        type: array
    required: [kind, id, sentences]
    type: object
  Failure:
    properties:
      error: {$ref: '#/components/schemas/Error'}
    required: [error]
    type: object
  Fault:
    properties:
      code: {type: string}
      level:
        enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
        type: string
      meaning: {type: string}
      message: {type: string}
      name: {type: string}
      need: {type: string}
      node: {type: string}
      part:
        enum: [device, host, network, node, switch]
        type: string
      remedy: {type: string}
      subject: {type: string}
      unit: {type: string}
    required: [node, part, unit, subject, code, name, level, need, message, meaning, remedy]
    type: object
  FaultRecord:
    properties:
      closed:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      code: {type: string}
      level:
        enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
        type: string
      meaning: {type: string}
      message: {type: string}
      name: {type: string}
      need: {type: string}
      node: {type: string}
      opened: {format: date-time, type: string}
      part:
        enum: [device, host, network, node, switch]
        type: string
      remedy: {type: string}
      source: {type: string}
      subject: {type: string}
      unit: {type: string}
    required: [node, part, unit, subject, code, name, level, need, message, meaning, remedy, source, opened, closed]
    type: object
  FaultRecordPage:
    properties:
      items:
        items: {$ref: '#/components/schemas/FaultRecord'}
        type: array
      next:
        anyOf:
        - {type: string}
        - {type: 'null'}
    required: [items, next]
    type: object
  Finding:
    properties:
      level:
        enum: [error, warning]
        type: string
      message: {type: string}
      rule: {type: integer}
    required: [rule, level, message]
    type: object
  Hold:
    properties:
      device:
        anyOf:
        - {type: string}
        - {type: 'null'}
      evict: {type: boolean}
      reason: {type: string}
      since: {format: date-time, type: string}
      until:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      who: {type: string}
    required: [who, reason, since, until, device, evict]
    type: object
  Hours:
    properties:
      benched: {type: number}
      slowed: {type: number}
      stopped: {type: number}
      total: {type: number}
    required: [stopped, slowed, benched, total]
    type: object
  Incident:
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
      seconds: {$ref: '#/components/schemas/Phases'}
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
  IncidentDetail:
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
      diagnoses:
        items: {$ref: '#/components/schemas/Diagnosis'}
        type: array
      evidence:
        items: {$ref: '#/components/schemas/Evidence'}
        type: array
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
      notes:
        items: {type: string}
        type: array
      opened: {format: date-time, type: string}
      outcome:
        enum: [cancelled, cleared, failed, open, recovered, relapsed, released, unknown]
        type: string
      passed_over:
        items: {$ref: '#/components/schemas/PassedOver'}
        type: array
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
      seconds: {$ref: '#/components/schemas/Phases'}
      shared_labels:
        items: {type: string}
        type: array
      slowed_job: {type: boolean}
      stopped_job: {type: boolean}
      ticket:
        items: {type: string}
        type: array
      timeline:
        items: {$ref: '#/components/schemas/Entry'}
        type: array
      timeline_complete: {type: boolean}
      would_replace: {type: integer}
    required: [id, cause, category, job, job_name, stopped_job, slowed_job, relapses, node, action, rule, reason, outcome, needs_person, ticket, nodes, shared_labels, jobs_touched, acknowledged_by, would_replace, began, opened, decided, resumed, closed, seconds, redone_steps, device_count, accelerator_hours_lost, evidence, passed_over, diagnoses, notes, timeline, timeline_complete]
    type: object
  IncidentPage:
    properties:
      items:
        items: {$ref: '#/components/schemas/Incident'}
        type: array
      next:
        anyOf:
        - {type: string}
        - {type: 'null'}
    required: [items, next]
    type: object
  IsolateOrder:
    additionalProperties: false
    oneOf:
    - properties:
        node:
          not: {type: 'null'}
      required: [node]
    - properties:
        nodes:
          not: {type: 'null'}
      required: [nodes]
    - properties:
        selector:
          not: {type: 'null'}
      required: [selector]
    - properties:
        incident:
          not: {type: 'null'}
      required: [incident]
    properties:
      device:
        anyOf:
        - {maxLength: 256, minLength: 1, type: string}
        - {maximum: 1000000.0, minimum: 0.0, type: integer}
        - {type: 'null'}
      dry_run: {default: false, type: boolean}
      evict: {default: false, type: boolean}
      incident:
        anyOf:
        - {maximum: 1000000000000000.0, minimum: 1.0, type: integer}
        - {type: 'null'}
      node:
        anyOf:
        - {maxLength: 1024, type: string}
        - {type: 'null'}
      nodes:
        anyOf:
        - items: {maxLength: 1024, type: string}
          maxItems: 1000
          minItems: 1
          type: array
        - {type: 'null'}
      reason: {default: '', maxLength: 1000, type: string}
      seconds:
        anyOf:
        - {exclusiveMinimum: 0.0, maximum: 31622400.0, type: number}
        - {type: 'null'}
      selector:
        anyOf:
        - {maxLength: 4096, pattern: \S, type: string}
        - {type: 'null'}
      who: {default: '', maxLength: 100, type: string}
    type: object
  Isolation:
    properties:
      flapping: {type: boolean}
      probation_ends:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      reason: {type: string}
      relapses: {type: integer}
      since: {format: date-time, type: string}
    required: [since, reason, relapses, probation_ends, flapping]
    type: object
  Job:
    properties:
      budget_left:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      client:
        anyOf:
        - {$ref: '#/components/schemas/Client'}
        - {type: 'null'}
      created: {format: date-time, type: string}
      device_count: {type: integer}
      finished:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      id: {type: string}
      incident:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      kind: {type: string}
      name: {type: string}
      namespace: {type: string}
      phase:
        anyOf:
        - {type: string}
        - {type: 'null'}
      pod_count: {type: integer}
      pods_up: {type: integer}
      reason: {type: string}
      reschedulings: {type: integer}
      started:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      status:
        enum: [deleted, failed, pending, recovering, running, succeeded]
        type: string
    required: [id, namespace, name, kind, status, reason, phase, created, started, finished, pod_count, pods_up, device_count, reschedulings, budget_left, client, incident]
    type: object
  JobCost:
    properties:
      accelerator_hours: {type: number}
      by_phase: {$ref: '#/components/schemas/Phases'}
      effective_share:
        anyOf:
        - {type: number}
        - {type: 'null'}
      incidents: {type: integer}
      job: {type: string}
      name: {type: string}
      stopped_seconds: {type: number}
    required: [incidents, accelerator_hours, by_phase, name, job, stopped_seconds, effective_share]
    type: object
  JobDetail:
    properties:
      budget_left:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      client:
        anyOf:
        - {$ref: '#/components/schemas/Client'}
        - {type: 'null'}
      created: {format: date-time, type: string}
      device_count: {type: integer}
      findings:
        items: {$ref: '#/components/schemas/Finding'}
        type: array
      finished:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      id: {type: string}
      incident:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      kind: {type: string}
      name: {type: string}
      namespace: {type: string}
      phase:
        anyOf:
        - {type: string}
        - {type: 'null'}
      pod_count: {type: integer}
      pods:
        items: {$ref: '#/components/schemas/Pod'}
        type: array
      pods_next:
        anyOf:
        - {type: string}
        - {type: 'null'}
      pods_up: {type: integer}
      policy: {$ref: '#/components/schemas/Policy'}
      protection: {type: string}
      reason: {type: string}
      reschedulings: {type: integer}
      slowdowns:
        items: {$ref: '#/components/schemas/Slowdown'}
        type: array
      slowed_seconds: {type: number}
      started:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      status:
        enum: [deleted, failed, pending, recovering, running, succeeded]
        type: string
      throughput_lost: {type: number}
    required: [id, namespace, name, kind, status, reason, phase, created, started, finished, pod_count, pods_up, device_count, reschedulings, budget_left, client, incident, slowdowns, throughput_lost, slowed_seconds, protection, policy, findings, pods, pods_next]
    type: object
  JobPage:
    properties:
      items:
        items: {$ref: '#/components/schemas/Job'}
        type: array
      next:
        anyOf:
        - {type: string}
        - {type: 'null'}
    required: [items, next]
    type: object
  Lemon:
    properties:
      beyond_chance: {type: boolean}
      expected_jobs: {type: number}
      failed_jobs: {type: integer}
      faults: {type: integer}
      node: {type: string}
      p_value: {type: number}
      repairs: {type: integer}
    required: [node, faults, repairs, failed_jobs, expected_jobs, p_value, beyond_chance]
    type: object
  Lemons:
    properties:
      count: {type: integer}
      items:
        items: {$ref: '#/components/schemas/Lemon'}
        type: array
      since: {format: date-time, type: string}
    required: [since, count, items]
    type: object
  NamedCost:
    properties:
      accelerator_hours: {type: number}
      by_phase: {$ref: '#/components/schemas/Phases'}
      incidents: {type: integer}
      name: {type: string}
    required: [incidents, accelerator_hours, by_phase, name]
    type: object
  Node:
    properties:
      acknowledged_by:
        anyOf:
        - {type: string}
        - {type: 'null'}
      address:
        anyOf:
        - {type: string}
        - {type: 'null'}
      agent:
        enum: [absent, awaited, reporting, silent]
        type: string
      deadline:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      device_count: {type: integer}
      fault_count: {type: integer}
      health:
        enum: [degraded, faulty, healthy, unknown]
        type: string
      name: {type: string}
      needs_person:
        anyOf:
        - {type: string}
        - {type: 'null'}
      phase:
        enum: [draining, in-service, isolated, needs-operator, probation, repairing, verifying]
        type: string
      planned_work: {type: boolean}
      ready:
        anyOf:
        - {type: boolean}
        - {type: 'null'}
      reason: {type: string}
      repair_status:
        anyOf:
        - {type: string}
        - {type: 'null'}
      takes_pods: {type: boolean}
      unenforced:
        anyOf:
        - {type: string}
        - {type: 'null'}
      unseen: {type: boolean}
      virtual: {type: boolean}
      withheld_devices:
        items: {type: string}
        type: array
    required: [name, health, reason, takes_pods, withheld_devices, unenforced, planned_work, phase, deadline, repair_status, needs_person, acknowledged_by, unseen, agent, ready, address, virtual, device_count, fault_count]
    type: object
  NodeDetail:
    properties:
      acknowledged_by:
        anyOf:
        - {type: string}
        - {type: 'null'}
      address:
        anyOf:
        - {type: string}
        - {type: 'null'}
      agent:
        enum: [absent, awaited, reporting, silent]
        type: string
      deadline:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      device_count: {type: integer}
      device_isolations:
        items: {$ref: '#/components/schemas/DeviceIsolation'}
        type: array
      devices:
        items: {$ref: '#/components/schemas/Device'}
        type: array
      fault_count: {type: integer}
      faults:
        items: {$ref: '#/components/schemas/OpenFault'}
        type: array
      health:
        enum: [degraded, faulty, healthy, unknown]
        type: string
      holds:
        items: {$ref: '#/components/schemas/Hold'}
        type: array
      incident:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      isolation:
        anyOf:
        - {$ref: '#/components/schemas/Isolation'}
        - {type: 'null'}
      jobs:
        items: {type: string}
        type: array
      name: {type: string}
      needs_person:
        anyOf:
        - {type: string}
        - {type: 'null'}
      new_pods: {type: string}
      phase:
        enum: [draining, in-service, isolated, needs-operator, probation, repairing, verifying]
        type: string
      planned_work: {type: boolean}
      pods:
        items: {$ref: '#/components/schemas/Pod'}
        type: array
      probe_errors:
        items: {$ref: '#/components/schemas/ProbeError'}
        type: array
      ready:
        anyOf:
        - {type: boolean}
        - {type: 'null'}
      reason: {type: string}
      releases:
        items: {$ref: '#/components/schemas/StandingOrder'}
        type: array
      repair:
        anyOf:
        - {$ref: '#/components/schemas/Repair'}
        - {type: 'null'}
      repair_ordered_by:
        anyOf:
        - {type: string}
        - {type: 'null'}
      repair_status:
        anyOf:
        - {type: string}
        - {type: 'null'}
      repairs:
        items: {$ref: '#/components/schemas/Repair'}
        type: array
      serial:
        anyOf:
        - {type: string}
        - {type: 'null'}
      takes_pods: {type: boolean}
      ticket:
        items: {type: string}
        type: array
      unenforced:
        anyOf:
        - {type: string}
        - {type: 'null'}
      unseen: {type: boolean}
      virtual: {type: boolean}
      withheld_devices:
        items: {type: string}
        type: array
    required: [name, health, reason, takes_pods, withheld_devices, unenforced, planned_work, phase, deadline, repair_status, needs_person, acknowledged_by, unseen, agent, ready, address, virtual, device_count, fault_count, new_pods, devices, faults, probe_errors, holds, releases, device_isolations, isolation, serial, repair, repair_ordered_by, repairs, incident, ticket, jobs, pods]
    type: object
  NodeDone:
    properties:
      jobs:
        items: {type: string}
        type: array
      message: {type: string}
      name: {type: string}
      refused: {type: boolean}
    required: [name, refused, message, jobs]
    type: object
  NodeOrder:
    additionalProperties: false
    oneOf:
    - properties:
        node:
          not: {type: 'null'}
      required: [node]
    - properties:
        nodes:
          not: {type: 'null'}
      required: [nodes]
    - properties:
        selector:
          not: {type: 'null'}
      required: [selector]
    - properties:
        incident:
          not: {type: 'null'}
      required: [incident]
    properties:
      device:
        anyOf:
        - {maxLength: 256, minLength: 1, type: string}
        - {maximum: 1000000.0, minimum: 0.0, type: integer}
        - {type: 'null'}
      dry_run: {default: false, type: boolean}
      incident:
        anyOf:
        - {maximum: 1000000000000000.0, minimum: 1.0, type: integer}
        - {type: 'null'}
      node:
        anyOf:
        - {maxLength: 1024, type: string}
        - {type: 'null'}
      nodes:
        anyOf:
        - items: {maxLength: 1024, type: string}
          maxItems: 1000
          minItems: 1
          type: array
        - {type: 'null'}
      reason: {default: '', maxLength: 1000, type: string}
      seconds:
        anyOf:
        - {exclusiveMinimum: 0.0, maximum: 31622400.0, type: number}
        - {type: 'null'}
      selector:
        anyOf:
        - {maxLength: 4096, pattern: \S, type: string}
        - {type: 'null'}
      who: {default: '', maxLength: 100, type: string}
    type: object
  NodePage:
    properties:
      items:
        items: {$ref: '#/components/schemas/Node'}
        type: array
      next:
        anyOf:
        - {type: string}
        - {type: 'null'}
    required: [items, next]
    type: object
  NodesDone:
    properties:
      at: {format: date-time, type: string}
      message: {type: string}
      nodes:
        items: {$ref: '#/components/schemas/NodeDone'}
        type: array
    required: [message, at, nodes]
    type: object
  OpenFault:
    properties:
      code: {type: string}
      hidden_because:
        anyOf:
        - {type: string}
        - {type: 'null'}
      hidden_by:
        anyOf:
        - enum: [awaiting-cause, companion, filter, in-place, limit, pardon, retry, stress-test]
          type: string
        - {type: 'null'}
      level:
        enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
        type: string
      meaning: {type: string}
      message: {type: string}
      name: {type: string}
      need: {type: string}
      node: {type: string}
      opened: {format: date-time, type: string}
      part:
        enum: [device, host, network, node, switch]
        type: string
      remedy: {type: string}
      source: {type: string}
      stops_jobs: {type: boolean}
      subject: {type: string}
      unit: {type: string}
    required: [node, part, unit, subject, code, name, level, need, message, meaning, remedy, source, opened, stops_jobs, hidden_by, hidden_because]
    type: object
  Order:
    additionalProperties: false
    properties:
      reason: {default: '', maxLength: 1000, type: string}
      who: {default: '', maxLength: 100, type: string}
    type: object
  PassedOver:
    properties:
      option: {type: string}
      reason: {type: string}
    required: [option, reason]
    type: object
  Phases:
    properties:
      decide: {type: number}
      detect: {type: number}
      repair: {type: number}
    required: [detect, decide, repair]
    type: object
  Pod:
    properties:
      devices:
        items: {type: string}
        type: array
      exit_code:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      job:
        anyOf:
        - {type: string}
        - {type: 'null'}
      name: {type: string}
      namespace: {type: string}
      node:
        anyOf:
        - {type: string}
        - {type: 'null'}
      node_health:
        anyOf:
        - enum: [degraded, faulty, healthy, unknown]
          type: string
        - {type: 'null'}
      phase:
        enum: [Failed, Gone, Pending, Running, Succeeded]
        type: string
      rank:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      ranks:
        items: {type: integer}
        type: array
      restarts: {type: integer}
      terminating: {type: boolean}
      uid: {type: string}
    required: [uid, namespace, name, job, rank, ranks, node, node_health, devices, phase, restarts, exit_code, terminating]
    type: object
  PodPage:
    properties:
      items:
        items: {$ref: '#/components/schemas/Pod'}
        type: array
      next:
        anyOf:
        - {type: string}
        - {type: 'null'}
    required: [items, next]
    type: object
  Policy:
    properties:
      eviction:
        enum: [force, grace, 'off']
        type: string
      framework: {type: string}
      is_gang: {type: boolean}
      platform_driven: {type: boolean}
      pod_rescheduling: {type: boolean}
      process_recovery: {type: boolean}
      protected:
        anyOf:
        - {type: boolean}
        - {type: 'null'}
      replacement_timeout_seconds: {type: number}
      restart_limit:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      retries: {type: integer}
      strategies:
        items:
          enum: [continue, downgrade, dump, exit, migration, recover, recover-in-place, retry, upgrade]
          type: string
        type: array
      sub_health:
        enum: [forceExit, graceExit, hotSwitch, ignore]
        type: string
    required: [protected, is_gang, framework, process_recovery, strategies, replacement_timeout_seconds, sub_health, platform_driven, eviction, pod_rescheduling, retries, restart_limit]
    type: object
  ProbeError:
    properties:
      cause: {type: string}
      probe: {type: string}
    required: [probe, cause]
    type: object
  Problem:
    properties:
      cause: {type: string}
      since: {format: date-time, type: string}
      subject: {type: string}
    required: [subject, cause, since]
    type: object
  Recoveries:
    properties:
      count: {type: integer}
      median_seconds:
        anyOf:
        - {type: number}
        - {type: 'null'}
      p95_seconds:
        anyOf:
        - {type: number}
        - {type: 'null'}
    required: [count, median_seconds, p95_seconds]
    type: object
  Reliability:
    properties:
      job_failures: {type: integer}
      node_failures:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      node_seconds_between_failures:
        anyOf:
        - {type: number}
        - {type: 'null'}
      recoveries: {$ref: '#/components/schemas/Recoveries'}
      repairs:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      seconds_between_job_failures:
        anyOf:
        - {type: number}
        - {type: 'null'}
      seconds_between_node_failures:
        anyOf:
        - {type: number}
        - {type: 'null'}
      seconds_to_repair:
        anyOf:
        - {type: number}
        - {type: 'null'}
    required: [job_failures, seconds_between_job_failures, recoveries, node_failures, seconds_between_node_failures, node_seconds_between_failures, repairs, seconds_to_repair]
    type: object
  Repair:
    properties:
      began: {format: date-time, type: string}
      devices:
        items: {type: string}
        type: array
      ended:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      ordered_by:
        anyOf:
        - {type: string}
        - {type: 'null'}
      outcome:
        enum: [called-off, failed, open, verified]
        type: string
      reason: {type: string}
      step:
        enum: [check, drain, power-cycle, reboot, reset]
        type: string
      steps:
        items: {$ref: '#/components/schemas/RepairStep'}
        type: array
    required: [began, ended, reason, step, devices, ordered_by, steps, outcome]
    type: object
  RepairOrder:
    additionalProperties: false
    oneOf:
    - properties:
        node:
          not: {type: 'null'}
      required: [node]
    - properties:
        nodes:
          not: {type: 'null'}
      required: [nodes]
    - properties:
        selector:
          not: {type: 'null'}
      required: [selector]
    - properties:
        incident:
          not: {type: 'null'}
      required: [incident]
    properties:
      dry_run: {default: false, type: boolean}
      evict: {default: false, type: boolean}
      incident:
        anyOf:
        - {maximum: 1000000000000000.0, minimum: 1.0, type: integer}
        - {type: 'null'}
      node:
        anyOf:
        - {maxLength: 1024, type: string}
        - {type: 'null'}
      nodes:
        anyOf:
        - items: {maxLength: 1024, type: string}
          maxItems: 1000
          minItems: 1
          type: array
        - {type: 'null'}
      reason: {default: '', maxLength: 1000, type: string}
      selector:
        anyOf:
        - {maxLength: 4096, pattern: \S, type: string}
        - {type: 'null'}
      step:
        anyOf:
        - enum: [check, power-cycle, reboot, reset]
          type: string
        - {type: 'null'}
      who: {default: '', maxLength: 100, type: string}
    type: object
  RepairStep:
    properties:
      began: {format: date-time, type: string}
      ended:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      error:
        anyOf:
        - {type: string}
        - {type: 'null'}
      step:
        enum: [check, drain, power-cycle, reboot, reset]
        type: string
    required: [step, began, ended, error]
    type: object
  Report:
    properties:
      by_cause: {$ref: '#/components/schemas/Breakdown'}
      by_job: {$ref: '#/components/schemas/Breakdown'}
      by_node: {$ref: '#/components/schemas/Breakdown'}
      by_team: {$ref: '#/components/schemas/Breakdown'}
      change_count:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      changes:
        items: {$ref: '#/components/schemas/Change'}
        type: array
      reliability: {$ref: '#/components/schemas/Reliability'}
      since: {format: date-time, type: string}
      total: {$ref: '#/components/schemas/Share'}
      until: {format: date-time, type: string}
      whole_cluster: {type: boolean}
      worst_nodes:
        items: {$ref: '#/components/schemas/WorstNode'}
        type: array
    required: [since, until, whole_cluster, total, by_job, by_team, by_cause, by_node, reliability, worst_nodes, change_count, changes]
    type: object
  Rest:
    properties:
      by_cause:
        items: {$ref: '#/components/schemas/NamedCost'}
        type: array
      by_job:
        items: {$ref: '#/components/schemas/NamedCost'}
        type: array
      by_namespace:
        items: {$ref: '#/components/schemas/NamedCost'}
        type: array
      by_node:
        items: {$ref: '#/components/schemas/NamedCost'}
        type: array
    required: [by_job, by_namespace, by_cause, by_node]
    type: object
  ServerState:
    properties:
      has_platform: {default: true, type: boolean}
      platform_lost: {default: false, type: boolean}
      reason: {type: string}
      reschedule:
        enum: [all, auto, 'off', 'on']
        type: string
      status:
        enum: [database-lost, loading, ok, standby]
        type: string
      version: {type: string}
    required: [status, reason, version, reschedule]
    type: object
  Share:
    properties:
      goodput:
        anyOf:
        - {type: number}
        - {type: 'null'}
      held_hours:
        anyOf:
        - {type: number}
        - {type: 'null'}
      id:
        anyOf:
        - {type: string}
        - {type: 'null'}
      label:
        anyOf:
        - {type: string}
        - {type: 'null'}
      lost: {$ref: '#/components/schemas/Hours'}
      meaning:
        anyOf:
        - {type: string}
        - {type: 'null'}
      name: {type: string}
      outages: {type: integer}
    required: [name, id, label, meaning, outages, lost, held_hours, goodput]
    type: object
  Slowdown:
    properties:
      accelerator_hours_lost: {type: number}
      ended:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      evidence: {type: string}
      incident:
        anyOf:
        - {type: integer}
        - {type: 'null'}
      kind:
        enum: [communication, imbalance, node]
        type: string
      lost_seconds: {type: number}
      node:
        anyOf:
        - {type: string}
        - {type: 'null'}
      note:
        anyOf:
        - {type: string}
        - {type: 'null'}
      ranks:
        items: {type: integer}
        type: array
      ratio: {type: number}
      share: {type: number}
      since: {format: date-time, type: string}
      summary: {type: string}
    required: [kind, summary, evidence, ranks, node, ratio, share, lost_seconds, accelerator_hours_lost, since, ended, note, incident]
    type: object
  StandingOrder:
    properties:
      reason: {type: string}
      since: {format: date-time, type: string}
      until:
        anyOf:
        - {format: date-time, type: string}
        - {type: 'null'}
      who: {type: string}
    required: [who, reason, since, until]
    type: object
  Summary:
    properties:
      at: {format: date-time, type: string}
      attention: {$ref: '#/components/schemas/Attention'}
      device_count: {type: integer}
      headline: {type: string}
      jobs:
        additionalProperties: {type: integer}
        propertyNames:
          enum: [deleted, failed, pending, recovering, running, succeeded]
          type: string
        type: object
      needs_person: {type: boolean}
      nodes:
        additionalProperties: {type: integer}
        propertyNames:
          enum: [degraded, faulty, healthy, unknown]
          type: string
        type: object
      nodes_in_planned_work:
        additionalProperties: {type: integer}
        propertyNames:
          enum: [degraded, faulty, healthy, unknown]
          type: string
        type: object
      nodes_in_repair: {type: integer}
      nodes_unseen: {type: integer}
      nodes_withheld: {type: integer}
      open_faults: {type: integer}
      open_incidents: {type: integer}
      pause:
        anyOf:
        - {$ref: '#/components/schemas/StandingOrder'}
        - {type: 'null'}
      problem_count: {type: integer}
      problems:
        items: {$ref: '#/components/schemas/Problem'}
        type: array
      server: {$ref: '#/components/schemas/ServerState'}
      slowdowns:
        items: {$ref: '#/components/schemas/Incident'}
        type: array
      spares:
        additionalProperties: {type: integer}
        propertyNames:
          enum: [leaving, offered, ready, unfit]
          type: string
        type: object
      would_have: {$ref: '#/components/schemas/WouldHave'}
    required: [at, headline, needs_person, attention, server, pause, nodes, nodes_withheld, nodes_unseen, nodes_in_planned_work, nodes_in_repair, spares, would_have, device_count, jobs, slowdowns, open_incidents, open_faults, problem_count, problems]
    type: object
  TimedOrder:
    additionalProperties: false
    properties:
      reason: {default: '', maxLength: 1000, type: string}
      seconds:
        anyOf:
        - {exclusiveMinimum: 0.0, maximum: 31622400.0, type: number}
        - {type: 'null'}
      who: {default: '', maxLength: 100, type: string}
    type: object
  WorstNode:
    properties:
      failures: {type: integer}
      faulty_seconds: {type: number}
      name: {type: string}
    required: [name, failures, faulty_seconds]
    type: object
  WouldHave:
    properties:
      jobs: {type: integer}
      nodes: {type: integer}
      pods: {type: integer}
      text: {type: string}
    required: [nodes, jobs, pods, text]
    type: object
