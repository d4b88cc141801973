"""Stored result formats and their statistics. Imports no JAX."""
