# @package head.pso_elm_lrf
# ELM-LRF whose filters a particle swarm searches
defaults: [elm_lrf@_here_, _self_]
search: pso
searched_maps: 48
search_rows: 2000
population: null
iterations: null
patience: null
max_seconds: null
search_options: null
