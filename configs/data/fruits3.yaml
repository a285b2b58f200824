# Three Fruits-360 classes: 20 training and 30 test images each
defaults: [fruits360, _self_]
classes: [Apple Braeburn, Banana, Orange]
per_class: 20
test_per_class: 30
val_size: 0
