import dataclasses
import re
import subprocess
import sys
from typing import Annotated, Literal, NotRequired, TypedDict

import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.validation import (
    Constraint,
    validate_float,
    validate_int,
    validate_keys,
    validate_schema,
    validate_unique_items,
)


@dataclasses.dataclass
class Wall:
    height: Annotated[float, Constraint(validate_float, low=0)]
    side: Literal["left", "right"] = "left"


class Room(TypedDict):
    name: str
    walls: list[Wall]
    doors: NotRequired[dict[str, Wall] | None]


def test_schema_converts_values_and_applies_defaults():
    room = validate_schema({"name": "a", "walls": [{"height": np.int8(2)}]}, "room.yaml", Room)
    assert room == {"name": "a", "walls": [Wall(2.0, "left")]}
    assert type(room["walls"][0].height) is float


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"wals": 1}, "Unknown key 'wals'. Did you mean 'walls'?"),
        ({7: 1}, "Unknown key 7."),
        ({"name": 3}, "name should be a string, not 3."),
        ({"walls": 3}, "walls should be a list, not 3."),
        ({"walls": [3]}, "walls[0] should be a mapping with the keys height, side, not 3."),
        ({"walls": [{}]}, "walls[0] lacks height."),
        ({"walls": [{"hieght": 1}]}, "walls[0]: Unknown key 'hieght'. Did you mean 'height'?"),
        ({"walls": [{"height": -1}]}, "walls[0].height should be at least 0, not -1."),
        ({"walls": [{"height": "1"}]}, "walls[0].height should be a finite number, not the text '1'."),
        ({"walls": [{"height": 1, "side": 2}]}, "walls[0].side should be 'left' or 'right', not 2."),
        ({"doors": {"front": {"sid": 1}}}, "doors.front: Unknown key 'sid'. Did you mean 'side'?"),
    ],
)
def test_schema_error_names_file_key_and_value(changes, expected):
    with pytest.raises(InputError, match=re.escape(f"room.yaml: {expected}")):
        validate_schema({"name": "a", "walls": []} | changes, "room.yaml", Room)


def test_unknown_keys_can_be_dropped():
    assert validate_schema({"height": 1, "colour": 2}, "wall", Wall, allow_unknown_keys=True) == Wall(1.0)


def test_validate_keys_lists_every_missing_key():
    with pytest.raises(InputError, match=r"^options lacks a, c\.$"):
        validate_keys({"b": 1}, "options", ["a", "b", "c"], ["d"])


def test_validate_int_is_exact_beyond_float_precision():
    assert validate_int(2**63 - 1, "seed", 0, 2**63 - 1) == 2**63 - 1


@pytest.mark.parametrize("value", [2**63, -1, 1.5, True, "1", None, float("nan"), float("inf"), 10**400])
def test_validate_int_rejects(value):
    with pytest.raises(InputError, match="seed should be an integer from 0 to"):
        validate_int(value, "seed", 0, 2**63 - 1)


def test_unique_items_accept_scalars_and_arrays_and_reject_duplicates():
    assert validate_unique_items(3, "seeds", int, 5) == (3,)
    assert validate_unique_items(np.arange(2), "seeds", int, 5) == (0, 1)
    for values, message in [([], "is empty"), ([1, 1.0], "lists 1 twice"), (range(10**12), "the limit is 5")]:
        with pytest.raises(InputError, match=message):
            validate_unique_items(values, "seeds", int, 5)


def test_help_does_not_import_pydantic():
    script = (
        "import contextlib, sys; from mjx_gauge.cli.main import main\n"
        "for command in ([], ['run'], ['stress'], ['risks'], ['amp']):\n"
        "    with contextlib.suppress(SystemExit): main([*command, '--help'])\n"
        "assert 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
