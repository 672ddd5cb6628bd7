"""Reads and writes the Kubernetes objects through which MindCluster's components communicate."""
