# @package head.scn
# Stochastic configuration network with randomly drawn nodes
estimator: SCNClassifier
inputs: [embedding]
search: null
prototypes: false
max_nodes: null  # 300
tolerance: 1.0e-3
scales: [0.5, 1, 5, 10, 30, 50, 100]
contraction: 0.999999
ridge: auto
candidates: 20
growth_rows: 60000
components: 24  # beyond 20 classes, draw along the class directions and this many components
