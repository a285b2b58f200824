# @package _global_
# CIFAR-10 on a GPU: fine-tune all of ResNet18, then the SVM stage and ELM-LRF
defaults:
  - override /model: resnet18
  - override /data: cifar10
model: {image_size: 224, mirror_average: true}
data:
  augment: {flip: true, shift: 0.125, erase: 0.25}
optimizer: {lr: 5.0e-4, backbone_lr_share: 1.0, warmup: 0.15}
trainer: {max_epochs: 18}
early_stopping: {patience: null}
heads: [shadowed_svm, pso_elm_lrf]
