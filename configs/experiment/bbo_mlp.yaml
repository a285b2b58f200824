# @package _global_
# BBO-MLP and PSO-MLP on 16 features of five Corel classes, with no CNN
defaults:
  - override /model: none
  - override /data: corel5
model: {image_size: 256}
heads: [bbo_mlp, pso_mlp]
head:
  bbo_mlp: &mirrored {inputs: [colour_moments, mirrored_drhog], whiten: false, hidden: 400}
  pso_mlp: *mirrored
