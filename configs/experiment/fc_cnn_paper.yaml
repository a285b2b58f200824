# @package _global_
# The paper's 45,000 steps, and its three ablations
defaults:
  - override /model: fc_cnn
  - override /data: fruits48
data: {val_size: 0}
optimizer: {name: adam, lr: 1.0e-3, betas: [0.9, 0.99], weight_decay: 0.0, schedule: constant}
loss: {label_smoothing: 0.0, l2: 5.0e-4}
trainer: {max_epochs: null, max_steps: 45000, log_every_n_steps: 100}
heads: []
select: softmax
compare:
  no_batch_norm: [model.batch_norm=false]
  pooling: [model.pooling=true]
  dropout: [model.dropout=0.5]
