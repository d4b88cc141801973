"""Testing that a network, its conversion and its contract fit together."""
