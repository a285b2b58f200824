# @package head.sca_scn
# Stochastic configuration network that the sine cosine algorithm tunes
estimator: SCNClassifier
inputs: [embedding]
search: sca
prototypes: true  # on more than 64 features, centre the nodes on training images
max_nodes: null  # 600 prototypes, or 300 other nodes
tolerance: 1.0e-3
scales: [0.5, 1, 5, 10, 30, 50, 100]
contraction: 0.999999
ridge: auto
candidates: 20
growth_rows: 60000
population: null
iterations: null
patience: null
max_seconds: null
search_options: null
nodes_per_round: 15
search_rows: 2048
components: 24
orthogonal: true
