"""Runs a manifest's pods as processes on one machine. See docs/reference/manifests.md."""
