import dataclasses

import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from mjx_gauge.errors import InputError
from mjx_gauge.logs.unitree_messages import LOW_CMD, LOW_STATE

parametrize_types = pytest.mark.parametrize("message_type", [LOW_STATE, LOW_CMD], ids=lambda kind: kind.struct)


def fill_randomly(message, rng):
    for name in message.dtype.names:
        field = message[name]
        if field.dtype.names:
            fill_randomly(field, rng)
        else:
            field[...] = rng.normal(size=field.shape) if field.dtype.kind == "f" else rng.integers(1, 100, field.shape)
    return message


def assert_fields_equal(record, expected):
    for field in dataclasses.fields(expected):
        value = getattr(expected, field.name)
        if isinstance(value, list):
            for element, expected_element in zip(record[field.name], value, strict=True):
                assert_fields_equal(element, expected_element)
        elif dataclasses.is_dataclass(value):
            assert_fields_equal(record[field.name], value)
        elif field.name != "__msgtype__":
            np.testing.assert_array_equal(record[field.name], value)


def test_structs_have_the_sizes_of_the_sdk():
    assert (LOW_STATE.dtype.itemsize, LOW_CMD.dtype.itemsize) == (1180, 812)


@parametrize_types
def test_cdr_agrees_with_rosbags(message_type):
    typestore = get_typestore(Stores.EMPTY)
    typestore.register(get_types_from_msg(message_type.definition, message_type.name))
    message = fill_randomly(message_type.make_message(), np.random.default_rng(0))
    expected = typestore.deserialize_cdr(message_type.encode(message), message_type.name)
    assert_fields_equal(message, expected)
    assert_fields_equal(message_type.decode(bytes(typestore.serialize_cdr(expected, message_type.name))), expected)


@parametrize_types
def test_crc_agrees_with_bitwise_division(message_type):
    message = fill_randomly(message_type.make_message(), np.random.default_rng(1))
    expected = 0xFFFFFFFF
    for word in np.frombuffer(message.data, "<u4")[:-1].tolist():
        expected ^= word
        for _ in range(32):
            expected = (expected << 1 ^ 0x04C11DB7 * (expected >> 31)) & 0xFFFFFFFF
    assert message_type.compute_crc(message) == expected


def test_payload_of_another_type_is_rejected():
    with pytest.raises(InputError, match="LowState has 812 bytes"):
        LOW_STATE.decode(LOW_CMD.encode(LOW_CMD.make_message()))
