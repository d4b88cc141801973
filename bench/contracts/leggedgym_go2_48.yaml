# The Go2 policy of iui-whgi/unitree_rl_gym_go2. The config published beside it is not the one it was trained with.
extends: legged_gym_flat
