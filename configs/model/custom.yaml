# Your own nn.Module, with model._target_=module.Class
kind: custom
_target_: null  # further keys under model are its arguments
image_size: 224
mirror_average: false
