# @package _global_
# The default for data=folder: frozen DINOv2, and a kernel ELM that answers in two stages
defaults:
  - override /model: dinov2
  - override /data: folder
model: {image_size: 182, coarse_scale: 0.54, freeze: all, probe: true}  # passes at 98 and 182 px
data:
  val_size: 0  # Every image trains, and is also scored with its group left out.
  augment: {flip: true, shift: 0.0}
trainer: {max_epochs: 0}
cross_validation: 5
heads: [kernel_elm]
head:
  kernel_elm: {inputs: [layers], C: auto}
  elm_lrf: {inputs: [embedding]}
  pso_elm_lrf: {inputs: [embedding]}
prefer: kernel_elm
