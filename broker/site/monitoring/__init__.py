"""Request logs, Prometheus metrics and health probes."""
