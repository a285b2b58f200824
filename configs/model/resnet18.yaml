# ResNet18 with ImageNet weights
defaults: [timm, _self_]
kind: resnet18
name: resnet18.tv_in1k
image_size: 224
