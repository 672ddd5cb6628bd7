agent:
  additionalProperties: false
  properties:
    checks:
      default: []
      items:
        additionalProperties: false
        properties:
          command:
            anyOf:
            - {type: string}
            - items: {type: string}
              type: array
          critical:
            anyOf:
            - enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
            - {type: 'null'}
            default: null
          name: {maxLength: 64, minLength: 1, type: string}
          period: {default: 60, maximum: 86400, minimum: 0.05, type: number}
          timeout: {default: 30, maximum: 86400, minimum: 0.05, type: number}
          warning:
            anyOf:
            - enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
            - {type: 'null'}
            default: null
        required: [name, command]
        type: object
      maxItems: 64
      type: array
    disable:
      default: []
      items: {type: string}
      type: array
    durations:
      default: []
      items:
        additionalProperties: false
        properties:
          after: {maximum: 31536000, minimum: 0, type: number}
          codes:
            items: {type: string}
            type: array
          level:
            anyOf:
            - enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
            - {type: 'null'}
            default: null
          recover_after: {default: 0, maximum: 31536000, minimum: 0, type: number}
        required: [codes, after]
        type: object
      type: array
    event_hold: {default: 60, maximum: 86400, minimum: 0.05, type: number}
    frequencies:
      default: []
      items:
        additionalProperties: false
        properties:
          codes:
            items: {type: string}
            type: array
          level:
            enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
          release_after:
            anyOf:
            - {maximum: 31536000, minimum: 0, type: number}
            - {type: 'null'}
            default: null
          times: {maximum: 1000, minimum: 1, type: integer}
          window: {maximum: 31536000, minimum: 0, type: number}
        required: [codes, times, window, level]
        type: object
      type: array
    levels:
      additionalProperties:
        enum: [FreeRestartNPU, ManuallySeparateNPU, NotHandleFault, PreSeparateFault, PreSeparateNPU, RestartBusiness, RestartNPU, RestartRequest, SeparateFault, SeparateNPU, SubHealthFault]
      default: {}
      type: object
    mounts:
      default: [/]
      items: {maxLength: 200, type: string}
      type: array
    periods:
      additionalProperties: {maximum: 86400, minimum: 0.05, type: number}
      default: {}
      type: object
    repair:
      additionalProperties: false
      default:
        check: []
        check_timeout: 1500
        reboot: []
        reboot_timeout: 120
        reset: []
        reset_timeout: 180
      properties:
        check:
          default: []
          items: {type: string}
          type: array
        check_timeout: {default: 1500, maximum: 86400, minimum: 0.05, type: number}
        reboot:
          anyOf:
          - enum: [built-in]
          - items: {type: string}
            type: array
          default: []
        reboot_timeout: {default: 120, maximum: 86400, minimum: 0.05, type: number}
        reset:
          anyOf:
          - enum: [built-in]
          - items: {type: string}
            type: array
          default: []
        reset_timeout: {default: 180, maximum: 86400, minimum: 0.05, type: number}
      required: []
      type: object
    required_ports:
      default: []
      items: {type: string}
      type: array
    timeouts:
      additionalProperties: {maximum: 86400, minimum: 0.05, type: number}
      default: {}
      type: object
  required: []
  type: object
diagnosis cause:
  additionalProperties: false
  properties:
    blames:
      enum: [infrastructure, none, undetermined, user]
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
    remedies:
      default: []
      items: {type: string}
      type: array
    stopgap: {default: '', type: string}
    summary: {type: string}
  required: [blames, summary]
  type: object
diagnosis rule:
  additionalProperties: false
  properties:
    above:
      anyOf:
      - {type: string}
      - items: {type: string}
        type: array
      default: []
    cause: {default: unknown, type: string}
    cleared_by: {default: progress, type: string}
    match:
      anyOf:
      - {type: string}
      - items: {type: string}
        type: array
    remedies:
      default: []
      items: {type: string}
      type: array
    role:
      default: cause
      enum: [cause, echo, ending, exception, hint, link, sign, stop, symptom, vague]
    summary: {default: '', type: string}
    unless:
      anyOf:
      - {type: string}
      - items: {type: string}
        type: array
      default: []
    unless_above:
      anyOf:
      - {type: string}
      - items: {type: string}
        type: array
      default: []
  required: [match]
  type: object
