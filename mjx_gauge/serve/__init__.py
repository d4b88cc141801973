"""The evaluation server. Only its worker processes import JAX."""
