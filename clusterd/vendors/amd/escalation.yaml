# In the format of a site's file.
durations:
  # Both show for a moment while the driver resets a GPU or retires a page.
  - {codes: [amdgpu-unresponsive, amdgpu-page-failed], after: 60}
frequencies:
  # The driver's own resets would otherwise keep a failing GPU in service for good.
  - {codes: [amdgpu-uncorrected], times: 2, window: 86400, level: SeparateNPU}
