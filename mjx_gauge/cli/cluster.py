"""Distributing one run over several hosts. Each runs the same command line, except for its `--host-id`."""

import argparse
from typing import Any

from mjx_gauge.cli.flags import parse_positive_int
from mjx_gauge.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `join_cluster` reads."""
    group = parser.add_argument_group("several hosts")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="where host 0 listens")
    group.add_argument("--hosts", type=parse_positive_int, metavar="N", help="the number of hosts")
    group.add_argument(
        "--host-id", type=int, metavar="K", help="the index of this host, from 0; host 0 writes the results"
    )


def join_cluster(args: argparse.Namespace) -> list[Any] | None:
    """Connect to the other hosts, if any, before JAX first runs. Return the devices of all hosts, or None."""
    has_flags = [value is not None for value in (args.coordinator, args.hosts, args.host_id)]
    if not any(has_flags):
        return None
    if not all(has_flags) or not 0 <= args.host_id < args.hosts or not args.coordinator.rpartition(":")[2].isdecimal():
        raise InputError("Several hosts need --coordinator HOST:PORT, --hosts N and a --host-id from 0 to N - 1.")
    if args.engine == "mujoco":
        raise InputError("Only the mjx engines can be shared between hosts.")
    import jax

    from mjx_gauge.gauge.rig import count_cores

    # Hosts step synchronously, so each CPU core must be a device rather than an independent thread.
    if jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        jax.config.update("jax_num_cpu_devices", args.threads or count_cores())
    # JAX would otherwise listen on every interface.
    jax.distributed.initialize(args.coordinator, args.hosts, args.host_id, coordinator_bind_address=args.coordinator)
    return jax.devices()
