# MobileNetV2 with ImageNet weights
defaults: [timm, _self_]
kind: mobilenet_v2
name: mobilenetv2_100.ra_in1k
image_size: 224
