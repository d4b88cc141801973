# RoboGauge's two sample policies.
extends: go2
