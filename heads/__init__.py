"""Classifiers on fixed features: scikit-learn estimators with torch inside.

The estimators are imported on first use, so that predicting from a saved model, which needs only
`heads.fitted`, does not import scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from heads.elm_lrf.estimator import ELMLRFClassifier as ELMLRFClassifier
    from heads.kernel_elm.estimator import KernelELMClassifier as KernelELMClassifier
    from heads.linear import LinearClassifier as LinearClassifier
    from heads.rvfl import RVFLClassifier as RVFLClassifier
    from heads.scn.estimator import SCNClassifier as SCNClassifier
    from heads.shadowed_svm.estimator import ShadowedSVMClassifier as ShadowedSVMClassifier
    from heads.swarm_mlp import SwarmMLPClassifier as SwarmMLPClassifier

ESTIMATORS = {
    "ELMLRFClassifier": "heads.elm_lrf.estimator",
    "KernelELMClassifier": "heads.kernel_elm.estimator",
    "LinearClassifier": "heads.linear",
    "RVFLClassifier": "heads.rvfl",
    "SCNClassifier": "heads.scn.estimator",
    "ShadowedSVMClassifier": "heads.shadowed_svm.estimator",
    "SwarmMLPClassifier": "heads.swarm_mlp",
}
__all__ = list(ESTIMATORS)


def __getattr__(name: str) -> Any:
    if name not in ESTIMATORS:
        raise AttributeError(f"module 'heads' has no attribute {name!r}")
    return getattr(import_module(ESTIMATORS[name]), name)
