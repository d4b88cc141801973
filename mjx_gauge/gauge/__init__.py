"""The benchmark: episodes, goals, metrics, the level search and scores."""
