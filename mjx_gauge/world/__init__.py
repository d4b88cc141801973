"""Descriptions of robots and terrains."""
