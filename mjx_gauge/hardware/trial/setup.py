"""Everything about a trial but its policy. Imports no JAX."""

import dataclasses

from mjx_gauge.hardware.network import CONNECT_TIMEOUT, Network
from mjx_gauge.hardware.safety import SafetyLimits
from mjx_gauge.hardware.trial.plan import TrialPlan
from mjx_gauge.validation import validate_float


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrialSetup:
    network: Network
    plan: TrialPlan = dataclasses.field(default_factory=TrialPlan)
    limits: SafetyLimits = dataclasses.field(default_factory=SafetyLimits)
    friction: float = 1.0  # of the floor, for the prediction
    allows_predicted_failures: bool = False
    connect_timeout: float = CONNECT_TIMEOUT  # [s]
    notify_command: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        validate_float(self.friction, "--floor-friction", 0.05, 2)
        validate_float(self.connect_timeout, "--connect-timeout", 0.1, 3600)

    def format_warning(self) -> str:
        """Describe what a person has to confirm.

        Returns:
            Two sentences that name the network and the area.
        """
        length, width = self.plan.area
        return (
            f"The Go2 on {self.network} will stand up and walk unattended. It must be at the center of a clear, level "
            f"area of {length:g} m by {width:g} m, facing along the first side."
        )
