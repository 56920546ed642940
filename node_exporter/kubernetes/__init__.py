"""Offers a Kubernetes cluster as a site, and runs jobs there as Kubernetes Jobs."""
