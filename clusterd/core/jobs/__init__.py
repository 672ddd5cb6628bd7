"""Decisions on a job: its incident, its rescheduling and its end."""
