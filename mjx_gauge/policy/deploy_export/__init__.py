"""Writing a contract as the config of a deploy program."""

FORMATS = ("unitree_rl_lab", "unitree_rl_mjlab", "rl_sar")
