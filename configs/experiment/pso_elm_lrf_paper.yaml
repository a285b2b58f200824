# @package _global_
# The paper's 48 grey filters and its swarm, over 20 seeds
defaults:
  - override /model: none
  - override /data: caltech10
data: {channels: 1}
repeats: 20
heads: [pso_elm_lrf, elm_lrf]
select: pso_elm_lrf
head:
  elm_lrf: &paper
    {filters: random, maps: 48, field: 4, pool_reach: 3, pool_stride: 1, C: 0.01, augment: paper}
  pso_elm_lrf:
    <<: *paper
    population: 20
    iterations: 90
    search_rows: null
