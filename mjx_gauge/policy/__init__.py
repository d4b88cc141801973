"""Policies: networks, the contracts that connect them to a robot, and their file formats."""
