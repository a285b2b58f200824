# @package head.kernel_elm
# Kernel extreme learning machine
estimator: KernelELMClassifier
inputs: [embedding]
sharpness: 1.0
C: 10.0  # auto selects it and the sharpness by leave-one-out
max_centres: 3000
