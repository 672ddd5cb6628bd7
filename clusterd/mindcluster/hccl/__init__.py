"""`hccl.json`, the rank table that training reads. See docs/reference/rank-tables.md."""
