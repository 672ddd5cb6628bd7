"""Carries out, from the server, the steps of a repair that are not left to the node's agent."""
