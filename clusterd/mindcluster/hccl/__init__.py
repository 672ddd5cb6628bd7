"""`hccl.json`, the rank table that training reads. See docs/reference/services.md."""
