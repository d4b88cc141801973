"""A robot's logs: their formats, and the benchmark's metrics of them. Only `scoring` imports JAX."""
