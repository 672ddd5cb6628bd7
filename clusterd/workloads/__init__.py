"""Workloads: the kinds of job, their policy, their manifests and their pods' environment."""
