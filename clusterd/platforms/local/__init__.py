"""The one-machine platform: a manifest's pods as local processes. See docs/reference/local.md."""
