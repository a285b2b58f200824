# Fashion-MNIST: 55,000 / 5,000 / 10,000
defaults: [base, _self_]
kind: fashion_mnist
channels: 1
val_size: 5000
batch_size: 128
