"""The node agent: it runs the probes, tracks their faults, and reports them to the server."""
