# @package head.bbo_mlp
# Multilayer perceptron trained by biogeography-based optimisation
estimator: SwarmMLPClassifier
inputs: [embedding]
search: bbo
prototypes: true  # on more than 64 features, centre the nodes on training images
hidden: null
readout: solved
loss: cross_entropy
bound: 0.25
grid: 0.0
components: null
kept_columns: 0
whiten: true
search_rows: 1024
population: null
iterations: null
patience: null
max_seconds: null
search_options: null
