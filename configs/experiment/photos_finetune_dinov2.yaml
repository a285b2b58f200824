# @package _global_
# DINOv2 on your own photos, with its last four blocks fine-tuned on any device
defaults:
  - photos_best
  - _self_
  - override /model: dinov2
model: {image_size: 224, mirror_average: true, freeze: 8}
data: {val_size: 0.1}
trainer: {max_epochs: 10}
cross_validation: null
adapt: null
