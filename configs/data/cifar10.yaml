# CIFAR-10: 40,000 / 10,000 / 10,000
defaults: [base, _self_]
kind: cifar10
val_size: 0.2
batch_size: 128
augment: {flip: true, shift: 0.125}
