"""Taking control, on a participant that replays LowStates and opens no socket."""

from types import SimpleNamespace

import pytest

from mjx_gauge.hardware import topics
from mjx_gauge.hardware.low_level import BUTTONS
from mjx_gauge.hardware.network import Network
from mjx_gauge.hardware.takeover import Takeover
from mjx_gauge.logs.unitree_messages import LOW_STATE


def encode_state(tick, button=None):
    state = LOW_STATE.make_message()
    state["tick"] = tick
    state["wireless_remote"][2:4].view("<u2")[0] = 1 << BUTTONS.index(button) if button else 0
    return LOW_STATE.encode(state)


@pytest.mark.parametrize(("button", "expected"), [("B", True), ("select", True), ("A", False)])
def test_a_brief_press_of_the_stop_button_is_kept(button, expected):
    batches = iter([[encode_state(tick) for tick in range(10)], [encode_state(10, button), encode_state(11)]])
    state_reader = SimpleNamespace(take=lambda: next(batches, []), count_writers=lambda: 1)
    participant = SimpleNamespace(create_reader={topics.STATE_TOPIC: state_reader}.get, create_writer=lambda _: None)
    takeover = Takeover(participant, Network("lo", "127.0.0.1", 1), 1.0, lambda: None)
    assert takeover.find_robot() and not takeover.was_stop_pressed
    takeover.require_single_robot()
    takeover.poll_states()
    assert takeover.was_stop_pressed == expected
