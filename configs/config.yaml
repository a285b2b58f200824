# Later entries win: a data set may adjust a network's recipe, and an experiment anything.
defaults:
  - _self_
  - trainer: default
  - head:
      [sca_scn, scn, scn_pixels, rvfl, linear, kernel_elm, pso_elm_lrf, elm_lrf, bbo_mlp, pso_mlp,
       shadowed_svm]
  - model: mccnn
  - data: fashion_sample
  - experiment: null

seed: 0  # of weights, batches, heads and carved splits
run_dir: null  # the exact folder; by default a new one under runs/
resume: false  # carry on with the run in run_dir
repeats: 1  # runs with the seeds seed, seed + 1, ...
from_run: null  # fit heads on this run's network, without training
save_features: false  # write features/SPLIT.npz

heads: [sca_scn, scn, rvfl, linear]
select: null  # the classifier to predict with; by default chosen on held-out images
prefer: null  # chosen unless another is clearly better there; by default the first
target_accuracy: 0.95  # of accepted answers; less confident ones are deferred to a person
cross_validation: null  # folds that hold out the training images in turn, if the network is not trained
adapt: null  # settings for a GPU and for few images, as in experiment/photos_finetune.yaml
compare: {}  # further runs for the same table, as NAME: [OVERRIDE, ...]

optimizer:
  name: adamw  # adamw, adam or sgd
  lr: 2.0e-3  # the peak
  backbone_lr_share: 0.1  # pretrained layers learn at this share of the rate
  betas: [0.9, 0.999]  # adamw and adam
  momentum: 0.9  # sgd
  weight_decay: 0.05  # biases and normalisation layers are exempt
  schedule: one_cycle  # one_cycle (linear up, linear down), cosine or constant
  warmup: 0.25  # the share of training in which the rate rises; not for constant

loss:
  label_smoothing: 0.1
  l2: 0.0  # times the sum of all squared parameters, over the batch size

early_stopping:
  patience: 10  # validations without a better score; null never stops early
  keep_best: true  # the weights with the best validation score; false keeps the last
