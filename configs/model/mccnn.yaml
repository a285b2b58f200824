# Multi-channel parallel CNN
kind: mccnn
image_size: 32  # larger images are decoded to this size, unless data.image_size is set
mirror_average: false  # average the outputs for an image and its mirror; needs data.augment.flip
branches: 3
dropout: 0.1
