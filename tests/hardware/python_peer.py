"""Prints one LowState, read through the `cyclonedds` package's own types and serializer, on loopback.

Its bytes are `uint8`, as in Unitree's Python SDK, so its type hashes differ from those of `cyclone_peer.c`.
Usage: python python_peer.py DOMAIN
"""

import sys
import time

from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.idl import make_idl_struct, types
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic

from mjx_gauge.hardware.network import resolve_network
from mjx_gauge.logs.unitree_messages import list_fields


def make_type(struct):
    fields = {}
    for name, kind, length in list_fields(struct):
        element = make_type(kind) if kind[0].isupper() else getattr(types, "uint8" if kind == "int8" else kind)
        fields[name] = types.array[element, length] if length else element
    return make_idl_struct(struct, f"unitree_go.msg.dds_.{struct}_", fields)


if __name__ == "__main__":
    network = resolve_network("127.0.0.1", domain=int(sys.argv[1]))
    # Like the SDK, it names no peers, and leaves discovery to Cyclone's defaults for the loopback interface.
    interface = f'<Interfaces><NetworkInterface name="{network.interface}"/></Interfaces>'
    domain = Domain(network.domain, f"<General>{interface}<MulticastTimeToLive>0</MulticastTimeToLive></General>")
    participant = DomainParticipant(network.domain)
    reader = DataReader(participant, Topic(participant, "rt/lowstate", make_type("LowState")))
    while not (states := reader.take()):
        time.sleep(0.01)
    print(states[0].motor_state[11].temperature, states[0].bms_state.soc, states[0].imu_state.quaternion[0])
