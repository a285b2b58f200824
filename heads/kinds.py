"""The fitted heads, by the `kind` that a saved model names."""

from heads.elm_lrf.fitted import ReceptiveFields
from heads.elm_lrf.stack import StackedFields
from heads.fitted import FittedHead, Linear, LinkedSigmoidLayer, SigmoidLayer, Softmax
from heads.kernel_elm.fitted import CosineKernel, LayeredKernel
from heads.prototypes.fitted import PrototypeLayer
from heads.shadowed_svm.fitted import ShadowedStage

KINDS: dict[str, type[FittedHead]] = {
    head_class.kind: head_class
    for head_class in (
        Softmax,
        Linear,
        SigmoidLayer,
        LinkedSigmoidLayer,
        PrototypeLayer,
        ShadowedStage,
        ReceptiveFields,
        StackedFields,
        CosineKernel,
        LayeredKernel,
    )
}
