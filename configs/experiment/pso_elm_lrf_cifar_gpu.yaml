# @package _global_
# The same with many more filters, which needs a large GPU
defaults: [pso_elm_lrf_cifar, _self_]
head:
  elm_lrf: &stack {inner_maps: [1024], maps: 58240, block_size: 32768, C: 20.0}
  pso_elm_lrf: *stack
