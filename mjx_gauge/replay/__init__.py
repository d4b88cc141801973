"""Reruns, records and renders the episodes of a result."""
