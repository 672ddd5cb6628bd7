"""Reconciles the desired state of `clusterd launch` jobs with their launchers' reports."""
