"""Drains a broken node, takes it up the ladder of repairs, verifies it, and gives it back."""
