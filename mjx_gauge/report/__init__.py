"""Results as pages, figures and comparisons. Nothing here imports JAX."""
