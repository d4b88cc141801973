"""Will this quadruped policy survive on a real robot? RoboGauge's benchmark as one batched JAX rollout."""

from typing import TYPE_CHECKING

from mjx_gauge.lazy_imports import make_lazy_getattr

if TYPE_CHECKING:
    from mjx_gauge.errors import InputError
    from mjx_gauge.evaluation import evaluate
    from mjx_gauge.gauge.result import Result
    from mjx_gauge.gauge.suite import Suite
    from mjx_gauge.numerics import tuned_jit
    from mjx_gauge.policy.contract import Contract
    from mjx_gauge.policy.load import load_policy
    from mjx_gauge.policy.policy import Policy

__version__ = "0.2.0"
__all__ = ["Contract", "InputError", "Policy", "Result", "Suite", "evaluate", "load_policy", "tuned_jit"]

__getattr__ = make_lazy_getattr(
    __name__,
    Contract="policy.contract",
    InputError="errors",
    Policy="policy.policy",
    Result="gauge.result",
    Suite="gauge.suite",
    evaluate="evaluation",
    load_policy="policy.load",
    tuned_jit="numerics",
    **{name: name for name in ("amp", "client", "envs", "hooks", "limits", "risks")},
)
