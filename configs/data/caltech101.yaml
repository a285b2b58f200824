# Caltech-101, split 60 / 20 / 20
defaults: [base, _self_]
kind: caltech101
val_size: 0.2
test_size: 0.2
batch_size: 32
augment: {flip: true, shift: 0.08}
