# MCCNN with one branch: its plain baseline
defaults: [mccnn, _self_]
kind: cnn
branches: 1
