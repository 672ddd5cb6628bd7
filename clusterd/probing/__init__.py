"""What a probe is written with. The node agent and the vendors both import it."""
