"""The dashboard, the metrics and the health probes, over HTTP."""
