"""The network interface and the DDS domain of a robot. Nothing here opens a socket."""

import dataclasses
import ipaddress
import socket

from mjx_gauge.errors import InputError, import_extra, make_unknown_name_error, quote_value
from mjx_gauge.validation import validate_int

ROBOT_IP = "192.168.123.161"  # the factory setting
ROBOT_DOMAIN = 0
EMULATOR_DOMAIN = 1
CONNECT_TIMEOUT = 10.0  # [s] by default, for each step of taking control of a robot
MAX_DOMAIN = 232  # above it, the RTPS port numbers exceed 65535


@dataclasses.dataclass(frozen=True)
class Network:
    """Where DDS messages are exchanged."""

    interface: str
    address: str  # this computer's IPv4 address on `interface`
    domain: int

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.address).is_loopback

    def __str__(self) -> str:
        return f"interface {self.interface}, DDS domain {self.domain}"

    def format_dds_config(self) -> str:
        """Return Cyclone DDS's XML configuration, which replaces $CYCLONEDDS_URI.

        On loopback, Cyclone 0.10 discovers peers by unicast and Cyclone 11 by multicast, so both are enabled. Multicast
        is tied to the interface and has a TTL of 0, and peers on other networks are ignored, so no packet leaves it.
        """
        general, discovery = f'<Interfaces><NetworkInterface address="{self.address}"/></Interfaces>', ""
        if self.is_loopback:
            general += "<AllowMulticast>spdp</AllowMulticast><MulticastTimeToLive>0</MulticastTimeToLive>"
            general += "<DontRoute>true</DontRoute>"
            discovery = (
                "<Discovery><ParticipantIndex>auto</ParticipantIndex><MaxAutoParticipantIndex>30"
                f'</MaxAutoParticipantIndex><Peers><Peer Address="{self.address}"/></Peers></Discovery>'
            )
        return f'<CycloneDDS><Domain Id="any"><General>{general}</General>{discovery}</Domain></CycloneDDS>'


def resolve_network(robot_ip: str | None = None, interface: str | None = None, domain: int | None = None) -> Network:
    """Select the network that leads to a robot.

    Args:
        robot_ip: The robot's IPv4 address. It selects the interface whose subnet contains it.
        interface: The interface's name. At least one of `robot_ip` and `interface` is required.
        domain: The DDS domain. By default 1 on loopback, as for the emulator, and otherwise 0, as for a robot.

    Returns:
        The network.
    """
    if robot_ip is None and interface is None:
        raise InputError(
            f"Give the robot's IP address or the network interface that leads to it. A Go2 has {ROBOT_IP}, and "
            "`mjx-gauge emulate` has 127.0.0.1."
        )
    subnets = list_subnets()
    if interface is not None:
        names = dict.fromkeys(name for name, _ in subnets)
        if not (subnets := [(name, subnet) for name, subnet in subnets if name == interface]):
            raise make_unknown_name_error("IPv4 interface", interface, names)
    if robot_ip is not None:
        try:
            robot_address = ipaddress.IPv4Address(str(robot_ip))
        except ValueError as error:
            raise InputError(f"robot_ip should be an IPv4 address, not {quote_value(robot_ip)}.") from error
        candidates = ", ".join(f"{name} has {subnet}" for name, subnet in subnets)
        if not (subnets := [(name, subnet) for name, subnet in subnets if robot_address in subnet.network]):
            raise InputError(f"No network interface is on the subnet of {robot_address}: {candidates}.")
        if len(names := dict.fromkeys(name for name, _ in subnets)) > 1:
            raise InputError(f"{' and '.join(names)} are both on the subnet of {robot_address}. Give the interface.")
    name, subnet = subnets[0]
    if domain is None:
        domain = EMULATOR_DOMAIN if subnet.ip.is_loopback else ROBOT_DOMAIN
    return Network(name, str(subnet.ip), validate_int(domain, "domain", 0, MAX_DOMAIN))


def list_subnets() -> list[tuple[str, ipaddress.IPv4Interface]]:
    """Return the interface name and the address with its netmask, for each IPv4 address of this computer."""
    interfaces = import_extra("psutil", "hardware", "Connecting to a robot").net_if_addrs()
    return [
        (name, ipaddress.IPv4Interface(f"{entry.address}/{entry.netmask or 32}"))
        for name, entries in interfaces.items()
        for entry in entries
        if entry.family == socket.AF_INET
    ]
