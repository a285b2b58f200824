# @package _global_
# The paper's comparison: 10,000 images split 8:2, with its literal search
defaults:
  - override /model: mccnn
  - override /data: fashion_mnist
model: {dropout: 0.5}
data: {per_class: 1000, use_given_test: false, test_size: 0.2, val_size: 0}
optimizer: {name: adam, lr: 1.0e-4, weight_decay: 0.0, schedule: constant}
loss: {label_smoothing: 0.0}
trainer: {max_epochs: 30}
heads: [scn_pixels, rvfl, scn, sca_scn]
select: sca_scn
head:
  scn_pixels: {max_nodes: 700, ridge: 0}
  rvfl: {ridge: 0}
  scn: {max_nodes: 700, ridge: 0}
  sca_scn:
    prototypes: false
    max_nodes: 700
    ridge: 0
    population: 30
    iterations: 100
    nodes_per_round: 1
    search_rows: null
    components: null
    orthogonal: false
compare:
  plain_cnn: [model.kind=cnn, model.branches=1, "heads=[]"]
