# @package _global_
# MCCNN and SCA-SCN on all of Fashion-MNIST
defaults:
  - override /model: mccnn
  - override /data: fashion_mnist
model: {dropout: 0.3, mirror_average: true}
data:
  batch_size: 256
  augment: {flip: true, shift: 0.04}
optimizer: {lr: 3.0e-3, warmup: 0.15}
trainer: {max_epochs: 32}
head:
  sca_scn: {prototypes: false}  # As in the paper, the search finds each node.
early_stopping: {patience: null}  # The gains come as the learning rate falls, at the end.
