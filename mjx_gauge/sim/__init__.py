"""The control step, which the benchmark and the environments share. `controller` needs no physics engine."""
