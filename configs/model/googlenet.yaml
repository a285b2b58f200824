# GoogLeNet with ImageNet weights
defaults: [timm, _self_]
kind: googlenet
name: googlenet
image_size: 224
