"""The contract keys that describe the networks: `network`, CHECKPOINT_SETTINGS, `encoders` and `policy_inputs`."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, TypedDict

from mjx_gauge.errors import InputError, prefix_errors, quote_value
from mjx_gauge.policy.network.io import NetworkIO
from mjx_gauge.policy.observation_terms import MAX_WIDTH, to_serializable
from mjx_gauge.validation import (
    Constraint,
    validate_bool,
    validate_choice,
    validate_dataclass,
    validate_int,
    validate_list,
    validate_schema,
)

CHECKPOINT_SETTINGS = ("activation", "output_activation", "normalize_observations")  # what a raw checkpoint lacks
OBSERVATION = "observation"
MAX_ENCODER_COUNT = 16
MAX_SEGMENT_COUNT = 1000  # per network


@dataclasses.dataclass(frozen=True)
class Segment:
    """`source[start:stop]`, where the source is the observation, one of its inputs, or an encoder's output."""

    source: str
    start: Annotated[int, Constraint(validate_int, -MAX_WIDTH, MAX_WIDTH)] | None = None
    stop: Annotated[int, Constraint(validate_int, -MAX_WIDTH, MAX_WIDTH)] | None = None


Inputs = tuple[tuple[Segment, ...], ...]  # for each input of a network, the segments that are concatenated into it


def _parse_inputs(value: Any, key: str) -> Inputs:
    """A flat list is one input. A list that contains a list has one item per input."""
    groups = [value]
    if isinstance(value, list | tuple) and any(isinstance(item, list | tuple) for item in value):
        groups = [item if isinstance(item, list | tuple) else [item] for item in value]
    if sum(len(validate_list(group, key, "sources, such as [observation]")) for group in groups) > MAX_SEGMENT_COUNT:
        raise InputError(f"{key} lists more than {MAX_SEGMENT_COUNT} sources.")
    return tuple(tuple(_parse_segment(item, key) for item in group) for group in groups)


def _parse_segment(item: Any, key: str) -> Segment:
    return validate_dataclass(item if isinstance(item, Segment | Mapping) else {"source": item}, key, Segment)


def _parse_file(value: Any, name: str) -> str:
    """A relative path keeps the contract valid when the policy's directory is moved or copied."""
    path = PurePosixPath(value.replace("\\", "/")) if isinstance(value, str) else PurePosixPath()
    if not path.parts or path.is_absolute() or ".." in path.parts or not value.isprintable():
        raise InputError(f"{name} should be a relative path in the policy's directory, not {quote_value(value)}.")
    return str(path)


def _validate_activation(value: Any, name: str) -> str:
    """Only the type is validated: the readers know the activations."""
    if not isinstance(value, str):
        raise InputError(f"{name} should be a name such as elu, not {quote_value(value)}.")
    return value


def _validate_port(value: Any, name: str) -> str | int:
    if not isinstance(value, str) and (type(value) is not int or value < 0):
        raise InputError(f"{name} should be the name of an input or output, or its index, not {quote_value(value)}.")
    return value


def _parse_ports(value: Any, name: str) -> tuple[str | int, ...]:
    return tuple(_validate_port(port, name) for port in validate_list(value, name, "inputs"))


def _parse_port_pairs(value: Any, name: str) -> tuple[tuple[str | int, ...], ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in value):
        raise InputError(f"{name} should be a list of [input, output] pairs, not {quote_value(value)}.")
    return tuple(_parse_ports(pair, name) for pair in value)


class _NetworkEntry(TypedDict, total=False):
    observations: Annotated[Any, Constraint(_parse_ports)] | None
    action: Annotated[Any, Constraint(_validate_port)] | None
    state: Annotated[Any, Constraint(_parse_port_pairs)] | None
    unread: Annotated[bool, Constraint(validate_bool)]


def _parse_network_io(value: Any, name: str) -> NetworkIO:
    if isinstance(value, NetworkIO):
        return value
    entry = validate_schema(value, name, _NetworkEntry)
    return NetworkIO(entry.get("observations"), entry.get("action"), entry.get("state"), entry.get("unread") or None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """What a network's file does not store. A contract has them for the policy's own file, and so has each encoder."""

    activation: Annotated[str, Constraint(_validate_activation)] | None = None  # for checkpoints that do not store it
    output_activation: Annotated[str, Constraint(_validate_activation)] | None = None  # after their last layer
    normalize_observations: Annotated[bool, Constraint(validate_bool)] | None = None  # apply a Brax pickle's normaliser
    network: Annotated[NetworkIO, Constraint(_parse_network_io)] | None = None


@dataclasses.dataclass(frozen=True)
class Encoder(NetworkSettings):
    """A network in a separate file, which runs before the policy's own file at each control step."""

    name: str
    file: Annotated[str, Constraint(_parse_file)]  # relative to the directory that contains the policy
    inputs: Annotated[Inputs, Constraint(_parse_inputs)] = ((Segment(OBSERVATION),),)

    def to_dict(self) -> dict[str, Any]:
        """Return the entry in a contract file."""
        settings = {key: to_serializable(getattr(self, key)) for key in (*CHECKPOINT_SETTINGS, "network")}
        entry = {"name": self.name, "file": self.file, "inputs": format_inputs(self.inputs), **settings}
        return {key: value for key, value in entry.items() if value is not None}


def list_observation_sources(input_count: int) -> list[str]:
    """Return the source names of the whole observation and then of each of its inputs."""
    return [OBSERVATION, *(f"{OBSERVATION}_{index}" for index in range(input_count))]


def parse_wiring(
    encoders: Any, policy_inputs: Any, input_count: int
) -> tuple[tuple[Encoder, ...] | None, Inputs | None]:
    """Parse the keys `encoders` and `policy_inputs`.

    Args:
        encoders: A list of mappings or `Encoder`s, or None.
        policy_inputs: The inputs of the policy's own file, or None.
        input_count: The number of observation inputs that the contract's terms fill.

    Returns:
        Both values in their hashable form. Each is None if it is absent.
    """
    if not isinstance(encoders, list | tuple | None) or len(encoders or ()) > MAX_ENCODER_COUNT:
        raise InputError(
            f"encoders should be a list of at most {MAX_ENCODER_COUNT} entries such as "
            "`- {name: latent, file: encoder.pt}`."
        )
    parsed = [validate_dataclass(entry, f"encoders[{index}]", Encoder) for index, entry in enumerate(encoders or ())]
    sources, used_sources = list_observation_sources(input_count), []
    for encoder in parsed:
        if not re.fullmatch(r"\w{1,64}", encoder.name) or encoder.name in sources:
            raise InputError(
                f"An encoder's name should be a word other than {', '.join(sources)}, not {quote_value(encoder.name)}."
            )
        with prefix_errors(f"Encoder {encoder.name}"):
            used_sources += _validate_sources(encoder.inputs, "inputs", sources)
        sources.append(encoder.name)
    if policy_inputs is None:
        if parsed:
            raise InputError(f"encoders needs policy_inputs, such as `policy_inputs: [observation, {sources[-1]}]`.")
        return None, None
    inputs = _parse_inputs(policy_inputs, "policy_inputs")
    used_sources += _validate_sources(inputs, "policy_inputs", sources)
    if unused := [encoder.name for encoder in parsed if encoder.name not in used_sources]:
        raise InputError(f"The encoder {unused[0]} is in neither policy_inputs nor another encoder's inputs.")
    return tuple(parsed) or None, inputs


def format_inputs(inputs: Inputs) -> list:
    """Return `inputs` in the form that a contract file has."""
    groups = [[x.source if x == Segment(x.source) else to_serializable(x) for x in group] for group in inputs]
    return groups[0] if len(groups) == 1 else groups


def _validate_sources(inputs: Inputs, key: str, known: Collection[str]) -> list[str]:
    """Return the source of each segment of `inputs`, the value of `key`. Each has to be in `known`."""
    return [validate_choice(segment.source, f"source in {key}:", known) for group in inputs for segment in group]
