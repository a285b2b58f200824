# VGG16 with ImageNet weights and frozen convolutions
defaults: [timm, _self_]
kind: vgg16
name: vgg16.tv_in1k
image_size: 224
freeze: 5
