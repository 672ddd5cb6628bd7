"""The incidents of nodes, as opposed to those of jobs, and the tickets that they carry."""
