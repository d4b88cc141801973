"""Benchmark scripts. Run them from the checkout, as `python -m bench.NAME`."""
