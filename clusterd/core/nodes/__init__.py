"""Decisions on a node: its health, its phase and operators' orders."""
