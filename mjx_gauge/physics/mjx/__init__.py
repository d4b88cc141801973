"""MuJoCo's dynamics in JAX, specialised for a quadruped on terrain.

The stages are written for one leg of one robot and run under `map_lanes`, with a leg in each lane. A leg is a chain of
four links, the first being a quarter of the base, with nine degrees of freedom: the base's six, then its own three.
Spatial vectors are (angular, linear), in world axes about the base's origin.
"""
