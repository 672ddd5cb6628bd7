"""Turns the reports on a node into findings: the faults that jobs and schedulers see."""
