"""Reads and writes MindCluster's JSON, check codes, reports and tables. It does no I/O."""
