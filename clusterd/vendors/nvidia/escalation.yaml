# In the format of a site's file.
durations:
  - {codes: [gpu-slowdown], after: 60}
