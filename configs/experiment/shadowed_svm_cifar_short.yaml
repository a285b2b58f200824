# @package _global_
# CIFAR-10 on a CPU: three epochs of ResNet18 at 64 pixels, the SVM stage and ELM-LRF
defaults:
  - override /model: resnet18
  - override /data: cifar10
model: {image_size: 64}
data:
  augment: {flip: true, shift: 0.06}
optimizer: {lr: 1.0e-3, backbone_lr_share: 1.0, warmup: 0.2}
trainer: {max_epochs: 3}
heads: [shadowed_svm, pso_elm_lrf]
