"""The interface of a physics engine, and its three implementations."""
