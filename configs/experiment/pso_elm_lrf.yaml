# @package _global_
# Two stacked ELM-LRF layers with and without PSO on ten Caltech classes, with no CNN
defaults:
  - override /model: none
  - override /data: caltech10
model: {image_size: 64}
heads: [pso_elm_lrf, elm_lrf]
head:
  elm_lrf: &stack {inner_maps: [256], maps: 1024, field: 7, pool_stride: 4, pool_grid: 5, C: 30.0}
  pso_elm_lrf:
    <<: *stack
    population: 6
    iterations: 4
