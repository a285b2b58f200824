# Corel-1000: 30 training and 70 test images a class
defaults: [base, _self_]
kind: corel
val_size: 0
test_size: 0.7
batch_size: 32
augment: {flip: true, shift: 0.08}
