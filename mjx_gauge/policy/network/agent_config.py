"""What an rsl_rl checkpoint does not store about its actor, read from the agent config that was saved beside it."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from mjx_gauge.errors import InputError, quote_value
from mjx_gauge.files import read_yaml

AGENT_CONFIG_FILES = ("params/agent.yaml", "agent.yaml")

# From rsl_rl 4 on, a run has a student or an actor section; before it, a policy section.
_ACTOR_SECTIONS = ("student", "actor", "policy")
_OUTPUT_ACTIVATION_KEY = re.compile(r"((actor|student)_)?(last|final|output)_activation")
_HIDDEN_SIZE_KEYS = ("student_hidden_dims", "actor_hidden_dims", "hidden_dims")


@dataclasses.dataclass(frozen=True)
class AgentConfig:
    """The actor's settings. Each is None where the config does not give it.

    Attributes:
        distribution: The class name of the action distribution.
        action_range: The (low, high) to which a Beta distribution is scaled.
    """

    path: Path | None = None
    activation: str | None = None
    output_activation: str | None = None
    hidden_sizes: list[int] | None = None
    distribution: str | None = None
    action_range: Any = None

    @property
    def is_default(self) -> bool:
        """Whether it describes rsl_rl's default actor: ELU between the layers, and the last layer's output as it is."""
        is_linear = self.output_activation is None and self.distribution in (None, "GaussianDistribution")
        return is_linear and self.activation in (None, "elu")


def find_agent_config(checkpoint: Path) -> Path | None:
    """Find the agent config of a training run.

    Args:
        checkpoint: An rsl_rl checkpoint of the run.

    Returns:
        The first of AGENT_CONFIG_FILES that exists beside it, or None.
    """
    return next((path for name in AGENT_CONFIG_FILES if (path := checkpoint.parent / name).is_file()), None)


def read_agent_config(checkpoint: Path) -> AgentConfig:
    """Read the agent config of a training run.

    Args:
        checkpoint: An rsl_rl checkpoint of the run.

    Returns:
        The actor's settings, which are all None if there is no such file.
    """
    if (path := find_agent_config(checkpoint)) is None:
        return AgentConfig()
    content = read_yaml(path)
    # Isaac Lab writes a section or a key that a run does not use as an empty mapping.
    sections = [content[name] for name in _ACTOR_SECTIONS if isinstance(content.get(name), dict) and content[name]]
    section = sections[0] if sections else content
    section = {**section, **_get_mapping(section, "network_cfg")}
    section = {str(key): value for key, value in section.items() if value not in (None, {}, "")}

    def get_name(*keys: str) -> str | None:
        for key in filter(section.__contains__, keys):
            if not isinstance(section[key], str):
                raise InputError(f"{path}: {key} must be the name of an activation, got {quote_value(section[key])}.")
            return section[key].lower()
        return None

    distribution = _get_mapping(section, "distribution_cfg")
    class_name = re.split("[.:]", str(distribution["class_name"]))[-1] if "class_name" in distribution else None
    output_activation = get_name(*filter(_OUTPUT_ACTIVATION_KEY.fullmatch, section))
    hidden_sizes = next((section[key] for key in _HIDDEN_SIZE_KEYS if key in section), None)
    return AgentConfig(
        path=path,
        activation=get_name("actor_activation", "activation"),
        output_activation=None if output_activation in ("none", "linear", "identity") else output_activation,
        hidden_sizes=list(hidden_sizes) if isinstance(hidden_sizes, list | tuple) else None,
        distribution="HeteroscedasticGaussianDistribution" if section.get("state_dependent_std") else class_name,
        action_range=distribution.get("action_range"),
    )


def _get_mapping(section: dict[str, Any], key: str) -> dict[str, Any]:
    return section[key] if isinstance(section.get(key), dict) else {}
