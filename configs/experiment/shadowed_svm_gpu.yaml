# @package _global_
# The same on larger images and for longer, which needs a GPU
defaults: [shadowed_svm, _self_]
model: {image_size: 320, pooled_stages: 2}
trainer: {max_epochs: 8}
