# The host's built-in rules, in the format of a site's file. That for 110001021 is MindCluster's.
durations:
  - {codes: [port-down], after: 20, recover_after: 60, level: PreSeparateFault}
  - {codes: ["110001021"], after: 600, recover_after: 600}

frequencies:
  - {codes: [link-dropped], times: 3, window: 600, level: PreSeparateFault}
  - {codes: [memory-corrected], times: 100, window: 86400, level: PreSeparateFault}
