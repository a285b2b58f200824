# @package _global_
# ResNet18 on your own photos, fine-tuned as far as the device and the amount of data allow
defaults:
  - override /model: resnet18
  - override /data: folder
# With mirrors as the only augmentation, the frozen stages are computed once.
model: {freeze: 4, pooled_stages: 2, centred: true, probe: true}
data:
  val_size: 0.1
  augment: {flip: true, shift: 0.0}
optimizer: {lr: 4.0e-4, backbone_lr_share: 1.0, warmup: 0.15}
trainer: {max_epochs: 4}
# A small validation set would pick an early epoch by chance.
early_stopping: {patience: null, keep_best: false}
heads: [kernel_elm]
head:
  elm_lrf: {inputs: [embedding]}
  pso_elm_lrf: {inputs: [embedding]}
prefer: kernel_elm
# Each case changes these settings, except those that you set yourself.
adapt:
  gpu:
    model.freeze: none
    model.mirror_average: true
    trainer.max_epochs: 10
  few_images_below: 600
  few_images:  # None can be spared for validation, so every image trains and is cross-validated.
    model.freeze: all
    model.mirror_average: false
    data.val_size: 0
    data.augment.flip: false
    trainer.max_epochs: 0
    cross_validation: 5
