"""Selecting a network. No test here creates a participant."""

import ipaddress
from xml.etree import ElementTree

import pytest

from mjx_gauge import InputError
from mjx_gauge.hardware import network
from mjx_gauge.hardware.emulator import validate_emulator_network
from mjx_gauge.hardware.network import Network, resolve_network

SUBNETS = {"lo": "127.0.0.1/8", "wlan0": "10.1.2.3/16", "docker0": "10.1.0.1/24", "enp3s0": "192.168.123.99/24"}


@pytest.fixture(autouse=True)
def subnets(monkeypatch):
    entries = [(name, ipaddress.IPv4Interface(text)) for name, text in SUBNETS.items()]
    monkeypatch.setattr(network, "list_subnets", lambda: entries)


def test_default_network_settings():
    assert (
        resolve_network(network.ROBOT_IP)
        == resolve_network(interface="enp3s0")
        == Network("enp3s0", "192.168.123.99", 0)
    )
    assert resolve_network("127.0.0.1") == resolve_network(interface="lo") == Network("lo", "127.0.0.1", 1)
    assert resolve_network("10.1.0.5", "wlan0", 7) == Network("wlan0", "10.1.2.3", 7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "IP address or the network interface"),
        ({"robot_ip": "robot"}, "IPv4 address"),
        ({"robot_ip": "192.0.2.1"}, "No network interface is on the subnet"),
        ({"robot_ip": "10.1.0.5"}, "wlan0 and docker0"),
        ({"robot_ip": "127.0.0.1", "interface": "enp3s0"}, "No network interface is on the subnet"),
        ({"interface": "enp3s1"}, "Did you mean 'enp3s0'"),
        ({"interface": "lo", "domain": 233}, "domain"),
    ],
)
def test_invalid_networks(options, message):
    with pytest.raises(InputError, match=message):
        resolve_network(**options)


def test_no_packet_leaves_loopback():
    config = ElementTree.fromstring(resolve_network(interface="lo").format_dds_config())
    assert [element.get("address") for element in config.iter("NetworkInterface")] == ["127.0.0.1"]
    assert [element.get("Address") for element in config.iter("Peer")] == ["127.0.0.1"]
    assert config.findtext(".//MulticastTimeToLive") == "0" and config.findtext(".//DontRoute") == "true"


def test_the_emulator_stays_off_the_domain_of_real_robots():
    validate_emulator_network(resolve_network(interface="enp3s0", domain=1))
    with pytest.raises(InputError, match="Real robots use DDS domain 0"):
        validate_emulator_network(resolve_network(interface="enp3s0"))
