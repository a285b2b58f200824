# DINOv2 ViT-B/14: four times the weights and the time of dinov2
defaults: [dinov2, _self_]
name: vit_base_patch14_dinov2.lvd142m
