"""Replaces pods. `causes` finds the faulty ones, `decision` says which go, `attempt` deletes."""
