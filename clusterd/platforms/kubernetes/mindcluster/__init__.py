"""Objects that feed the informing services, or that only outsiders read. No recovery waits here."""
