"""The scores of Adversarial Motion Priors (Peng et al., arXiv 2104.02180): task return and pose error."""

from mjx_gauge.lazy_imports import make_lazy_getattr

_MODULE_BY_NAME = {"Clip": "clip", "read_clip": "clip", "pose_error": "pose", "record": "scoring", "score": "scoring"}
__all__ = list(_MODULE_BY_NAME)
__getattr__ = make_lazy_getattr(__name__, **_MODULE_BY_NAME)
