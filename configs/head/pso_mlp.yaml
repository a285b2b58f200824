# @package head.pso_mlp
# Multilayer perceptron trained by a particle swarm
defaults: [bbo_mlp@_here_, _self_]
search: pso
