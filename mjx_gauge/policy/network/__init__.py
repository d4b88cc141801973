"""Policy files as Flax modules: a reader per format, all ending in one graph form."""
