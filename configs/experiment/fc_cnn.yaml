# @package _global_
# FC-CNN on 48 Fruits-360 classes
defaults:
  - override /model: fc_cnn
  - override /data: fruits48
data:
  augment: {shift: 0.06, hue: 0.005, saturation: 0.1, brightness: 0.2, erase: 0.5}
trainer: {max_epochs: null, max_steps: 2500}
early_stopping: {patience: null}
heads: [sca_scn, linear]
