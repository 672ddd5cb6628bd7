"""The platform `slurm`. A pod is a job's share of one node, and is named after that node."""
