"""`mjx-gauge level`: the level search on one terrain, and the quality at the level found."""

import argparse

from mjx_gauge.cli import benchmark, flags
from mjx_gauge.errors import InputError


def configure_parser(parser: argparse.ArgumentParser) -> None:
    benchmark.configure_parser(parser)


def run_command(args: argparse.Namespace) -> None:
    suite = flags.build_suite(args, terrains=flags.get_single_terrain(args))
    if not suite.terrains[0].has_levels:
        raise InputError(f"Terrain {suite.terrains[0].name!r} has no levels to search. Use `run`.")
    benchmark.run_suite(args, suite)
