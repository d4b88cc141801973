"""What a contract states about a network: the roles of its inputs and outputs, and the settings that its file lacks."""

import dataclasses
import logging
from pathlib import Path

from mjx_gauge.world.topology import JOINT_COUNT

Port = str | int  # an input or output, by name or by position from 0


@dataclasses.dataclass(frozen=True)
class NetworkIO:
    """What a network's inputs and outputs are for. A field left as None is inferred, if that is safe.

    Attributes:
        observations: The inputs that take the observation, in the order in which it is concatenated.
        action: The output that is the action.
        state: (input, output) pairs: the output is fed to the input on the next step, which starts from zeros.
        unread: Whether the network is known to leave part of its observation unread, so that this is no sign of a
            contract that is too wide.
    """

    observations: tuple[Port, ...] | None = None
    action: Port | None = None
    state: tuple[tuple[Port, Port], ...] | None = None
    unread: bool | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keyword arguments of `read_network` and `source_runtime`.

    Attributes:
        activation: That of the hidden layers of an rsl_rl checkpoint or a Brax pickle. See `select_activation`.
        output_activation: That after the last layer of an rsl_rl checkpoint. It overrides the saved agent config.
        normalize_observations: Whether a Brax pickle's normaliser is applied. It overrides the saved network config.
        input_widths: The expected width of each observation input. It is only a hint: the network has its true
            widths, which the caller compares.
        action_width: The expected width of the action, which identifies it among several outputs. None if unknown.
        io: The roles of the inputs and outputs, where they cannot be inferred.
    """

    activation: str | None = None
    output_activation: str | None = None
    normalize_observations: bool | None = None
    input_widths: tuple[int, ...] | None = None
    action_width: int | None = JOINT_COUNT
    io: NetworkIO | None = None

    def select_activation(self, saved_activation: str | None, config_path: Path | None) -> str | None:
        """Return `activation`, or else the one in the run's config. Built-in contracts assume elu, so that yields."""
        if self.activation == "elu" and saved_activation not in (None, "elu"):
            logging.getLogger(__name__).warning(
                "Using the activation %.40s from %s in place of the contract's elu.", saved_activation, config_path
            )
            return saved_activation
        return self.activation or saved_activation
