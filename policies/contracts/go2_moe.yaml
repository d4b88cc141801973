# RoboGauge's task go2_moe. Its networks differ from go2's, but they drive the robot alike.
extends: go2
