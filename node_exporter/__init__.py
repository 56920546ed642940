"""Measures a host, streams it to the broker, and runs the jobs that it is given."""
