# @package _global_
# More time for more accuracy on your own photos: the larger DINOv2
defaults:
  - photos
  - _self_
  - override /model: dinov2_base
model: {coarse_scale: null}
optimizer: {lr: 5.0e-4, backbone_lr_share: 0.05, warmup: 0.15}
# A small validation set would pick an early epoch by chance.
early_stopping: {patience: null, keep_best: false}
# Each case changes these settings, except those that you set yourself.
adapt:
  gpu:
    model.mirror_average: true
    model.freeze: none
    data.val_size: 0.1
    trainer.max_epochs: 10
    cross_validation: null
  few_images_below: 1000
  few_images:
    model.freeze: all
    data.val_size: 0
    trainer.max_epochs: 0
    cross_validation: 5
