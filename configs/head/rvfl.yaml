# @package head.rvfl
# Random vector functional-link network
estimator: RVFLClassifier
inputs: [embedding]
nodes: 700
scale: 0.5
ridge: auto
