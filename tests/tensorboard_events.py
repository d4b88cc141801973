"""A reader of TensorBoard's event files."""

import pytest


def read_scalars(directory, tag):
    """Return the value of the scalar `tag` by step, from the event files in `directory`."""
    events, scalars = pytest.importorskip("tensorboardX.proto.event_pb2"), {}
    for path in directory.glob("events.*"):
        data = path.read_bytes()
        while data:  # a record is its length, a checksum, the event and a checksum
            size = int.from_bytes(data[:8], "little")
            event, data = events.Event.FromString(data[12 : 12 + size]), data[16 + size :]
            scalars.update((event.step, value.simple_value) for value in event.summary.value if value.tag == tag)
    return scalars
