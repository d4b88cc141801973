"""Fitting a robot's joint friction, damping, armature, motor strength and latency to a log."""
