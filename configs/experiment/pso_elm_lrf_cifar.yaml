# @package _global_
# Two stacked ELM-LRF layers on CIFAR-10, with no CNN
defaults:
  - override /model: none
  - override /data: cifar10
data: {val_size: 2000}
heads: [pso_elm_lrf]
head:
  elm_lrf: &stack {inner_maps: [256], maps: 4550, C: 10.0}
  pso_elm_lrf:
    <<: *stack
    population: 6
    iterations: 4
