"""The flows that a job goes through with its training-side client."""
