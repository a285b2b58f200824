# @package head.linear
# Logistic regression
estimator: LinearClassifier
inputs: [embedding]
C: 0.1
max_iter: 200
tol: 1.0e-4
