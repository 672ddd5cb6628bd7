"""Limits on harm. They hold back our taints, deletions and publications, but never a signal."""
