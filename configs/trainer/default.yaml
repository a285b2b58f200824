# Arguments of Lightning's Trainer, under its own names.
max_epochs: 6
max_steps: -1
min_epochs: null
max_time: null
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: auto  # mixed on a CUDA GPU, 32-true elsewhere
sync_batchnorm: false
accumulate_grad_batches: 1
gradient_clip_val: null
check_val_every_n_epoch: 1
val_check_interval: null
limit_train_batches: null
limit_val_batches: null
num_sanity_val_steps: 0
log_every_n_steps: 20
deterministic: null
benchmark: null
detect_anomaly: false
fast_dev_run: false
profiler: null
enable_progress_bar: true
enable_model_summary: false
callbacks: []  # each as {_target_: module.Class, ARGUMENT: VALUE}
logger: null  # in the same form; it gets the metrics in addition to TensorBoard
