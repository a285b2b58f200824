# @package _global_
# Fine-tune MobileNetV2's last stage on Caltech-101, then add the SVM stage
defaults:
  - override /model: mobilenet_v2
  - override /data: caltech101
# With mirrors as the only augmentation, the frozen stages are computed once.
model: {image_size: 256, freeze: 4, mirror_average: true, probe: true}
data:
  batch_size: 32
  augment: {flip: true, shift: 0.0}
optimizer: {lr: 5.0e-4, backbone_lr_share: 1.0, warmup: 0.15}
trainer: {max_epochs: 4}
heads: [shadowed_svm]
