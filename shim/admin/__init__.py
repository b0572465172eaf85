"""The HTTP port: probes, REST and metrics."""
