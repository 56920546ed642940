"""Backs up a running cluster to one file, and restores that file to any store."""
