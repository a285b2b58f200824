# @package _global_
# The paper's SGD recipe, with the SVM's votes alone deciding
defaults:
  - override /model: resnet18
  - override /data: caltech101
data:
  batch_size: 32
  augment: {flip: false, shift: 0.0}
optimizer: {name: sgd, lr: 1.0e-3, backbone_lr_share: 1.0, weight_decay: 0.0, schedule: constant}
loss: {label_smoothing: 0.0}
trainer: {max_epochs: 20}
early_stopping: {patience: null}
heads: [shadowed_svm]
select: shadowed_svm
head:
  shadowed_svm: {descriptor_weights: [1], costs: [1], blends: null, test_thresholds_row: true}
