# @package _global_
# For a slow machine: the recipe photos with one small pass
defaults: [photos, _self_]
model: {image_size: 112, coarse_scale: null}
