# @package _global_
# What the SVM stage adds to a frozen ResNet18 on Caltech-101, over 5 seeds
defaults:
  - override /model: resnet18
  - override /data: caltech101
model: {freeze: all, probe: true}
data:
  augment: {flip: false, shift: 0.0}
trainer: {max_epochs: 0}
repeats: 5
heads: [shadowed_svm]
