# DINOv2 ViT-S/14, self-supervised, with features from several depths
kind: dinov2
name: vit_small_patch14_dinov2.lvd142m  # or another of timm's plain vision transformers
image_size: 224  # rounded to whole patches
coarse_scale: null  # add a first pass at this fraction of the size, for a head with two stages
mirror_average: false
pretrained: true  # false starts from random weights
weights: null  # a local file, in place of the published weights
freeze: all  # none, all, or how many leading blocks
probe: true  # start the classifier from logistic regression on the embedding
