"""Renders a robot on a terrain. Imports no JAX."""
