# 7,000 Fashion-MNIST images, bundled
defaults: [base, _self_]
kind: fashion_sample
channels: 1
val_size: 1000
