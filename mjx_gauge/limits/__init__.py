"""The limits of a policy: the commands that it can follow, and the mildest disturbance that makes it fall."""

from mjx_gauge.lazy_imports import make_lazy_getattr

__getattr__ = make_lazy_getattr(__name__, measure_envelope="envelope", search_worst_case="worst_case")
