"""A Kubernetes client that knows nothing of jobs: requests, caches and a write queue."""
