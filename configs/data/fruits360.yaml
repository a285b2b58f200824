# Fruits-360 with its official test set
defaults: [base, _self_]
kind: fruits360
val_size: 0.1
augment: {flip: true, flip_vertical: true, hue: 0.02, saturation: 0.2}
