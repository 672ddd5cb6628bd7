"""Replaces pods. `causes` finds the faulty ones, `decision` says which go, `attempt` deletes.

`recheck` has the last word on each deletion, just before the platform sends it.
"""
