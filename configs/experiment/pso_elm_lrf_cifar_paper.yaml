# @package _global_
# The paper's settings for CIFAR-10; its dense system needs about 40 GB
defaults:
  - pso_elm_lrf_paper
  - _self_
  - override /data: cifar10
head:
  elm_lrf: {C: 0.1, augment: none}
  pso_elm_lrf: {C: 0.1, augment: none, population: 30, iterations: 105}
